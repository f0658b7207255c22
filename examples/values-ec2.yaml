# Helm values: run an EKS cluster's fleet without Karpenter. The role needs infra/iam/policy.json.
act: true
provider: ec2
settings:
  cluster-name: production
  region: us-east-1
  interruption-queue: production-interruptions
serviceAccountAnnotations:
  eks.amazonaws.com/role-arn: arn:aws:iam::111122223333:role/stowage
