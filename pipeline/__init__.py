"""Stowage, a Kubernetes node autoscaler."""
