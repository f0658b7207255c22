# A NodePool that hands its consolidation to Stowage. To hand it back, undo the two marked lines.
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: general
  annotations:
    stowage.sh/consolidate-after: 1m  # 1. Stowage uses this in place of consolidateAfter
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      requirements:
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
      expireAfter: Never
  disruption:
    consolidationPolicy: WhenEmptyOrUnderutilized
    consolidateAfter: Never  # 2. This stops Karpenter's own consolidation
    budgets:
      - nodes: 10%
