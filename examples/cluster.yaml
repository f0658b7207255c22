# Three nodes with little on them. A migration that asks not to be disturbed holds the third.
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: general}
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      requirements:
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
      expireAfter: Never
  disruption: {consolidationPolicy: WhenEmptyOrUnderutilized, consolidateAfter: 0s}
---
apiVersion: v1
kind: Node
metadata:
  name: node-a
  labels:
    karpenter.sh/nodepool: general
    karpenter.sh/capacity-type: on-demand
    karpenter.sh/initialized: "true"
    karpenter.sh/registered: "true"
    kubernetes.io/arch: amd64
    kubernetes.io/hostname: node-a
    kubernetes.io/os: linux
    node.kubernetes.io/instance-type: general.8
    topology.kubernetes.io/zone: zone-a
status:
  allocatable: {cpu: 7900m, memory: 30000Mi, ephemeral-storage: 17Gi, pods: "58"}
  conditions: [{type: Ready, status: "True"}]
---
apiVersion: v1
kind: Node
metadata:
  name: node-b
  labels:
    karpenter.sh/nodepool: general
    karpenter.sh/capacity-type: on-demand
    karpenter.sh/initialized: "true"
    karpenter.sh/registered: "true"
    kubernetes.io/arch: amd64
    kubernetes.io/hostname: node-b
    kubernetes.io/os: linux
    node.kubernetes.io/instance-type: general.8
    topology.kubernetes.io/zone: zone-a
status:
  allocatable: {cpu: 7900m, memory: 30000Mi, ephemeral-storage: 17Gi, pods: "58"}
  conditions: [{type: Ready, status: "True"}]
---
apiVersion: v1
kind: Node
metadata:
  name: node-c
  labels:
    karpenter.sh/nodepool: general
    karpenter.sh/capacity-type: on-demand
    karpenter.sh/initialized: "true"
    karpenter.sh/registered: "true"
    kubernetes.io/arch: amd64
    kubernetes.io/hostname: node-c
    kubernetes.io/os: linux
    node.kubernetes.io/instance-type: general.8
    topology.kubernetes.io/zone: zone-a
status:
  allocatable: {cpu: 7900m, memory: 30000Mi, ephemeral-storage: 17Gi, pods: "58"}
  conditions: [{type: Ready, status: "True"}]
---
apiVersion: v1
kind: Pod
metadata:
  name: web-1
  namespace: shop
  labels: {app: web}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web, uid: web, controller: true}]
spec:
  nodeName: node-a
  containers: [{name: web, image: web, resources: {requests: {cpu: 1500m, memory: 2Gi}}}]
status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
---
apiVersion: v1
kind: Pod
metadata:
  name: web-2
  namespace: shop
  labels: {app: web}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web, uid: web, controller: true}]
spec:
  nodeName: node-b
  containers: [{name: web, image: web, resources: {requests: {cpu: 1500m, memory: 2Gi}}}]
status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
---
apiVersion: v1
kind: Pod
metadata:
  name: migration-1
  namespace: shop
  labels: {app: migration}
  annotations: {karpenter.sh/do-not-disrupt: "true"}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: migration, uid: migration, controller: true}]
spec:
  nodeName: node-c
  containers: [{name: migration, image: migration, resources: {requests: {cpu: 6500m, memory: 8Gi}}}]
status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
