"""Runs an EC2 fleet with no Karpenter."""
