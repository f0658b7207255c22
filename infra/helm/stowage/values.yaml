# embedded: one pod, with its log and history on a volume. streaming: a Deployment for each role, on Kafka and Postgres.
mode: embedded

# While this is false, Stowage only records advice and has no permission to change anything.
act: false

# karpenter, ec2 or simulated.
provider: karpenter

# Build it from infra/image/Dockerfile, and push it to a registry of yours.
image:
  repository: stowage
  tag: ""  # the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: []

# Further flags of `stowage run`, without their dashes: {log-level: debug, cluster-name: prod}.
settings: {}

# Further environment variables, as in a container's spec.
env: []

catalog:
  # A ConfigMap with the key catalog.csv. Without one, prices come from Karpenter's metrics, or from AWS.
  configMap: ""

# Karpenter's Service and its metrics port. Without a catalog, Stowage may read prices there.
karpenter: {namespace: kube-system, service: karpenter, port: http-metrics}

# The kinds of node class that Stowage may read. Add your provider's if it is not here.
nodeClasses:
  - ec2nodeclasses.karpenter.k8s.aws
  - nodeclasses.eks.amazonaws.com
  - aksnodeclasses.karpenter.azure.com
  - kwoknodeclasses.karpenter.kwok.sh

embedded:
  storage: 20Gi
  storageClassName: ""

streaming:
  kafka: ""  # HOST:PORT, with commas between brokers
  # A Secret with the key STOWAGE_DATABASE and, for SASL, STOWAGE_KAFKA_USERNAME and STOWAGE_KAFKA_PASSWORD.
  secret: ""
  # A Secret of certificates, mounted at /tls for settings such as kafka-ca-file.
  tlsSecret: ""
  # One watcher, arbiter and actuator is active at a time; further ones stand by.
  replicas: {watcher: 1, processor: 2, arbiter: 1, actuator: 1}

# For the ServiceAccount of the pod that calls the provider, such as an IAM role.
serviceAccountAnnotations: {}

# For each pod.
resources:
  requests: {cpu: 500m, memory: 1Gi}
  limits: {memory: 2Gi}

priorityClassName: system-cluster-critical
nodeSelector: {}
tolerations:
  - {key: CriticalAddonsOnly, operator: Exists}
podAnnotations: {}

metrics:
  port: 8080
  # These two need the Prometheus Operator.
  podMonitor: false
  alerts: false
  labels: {}
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: false

networkPolicy:
  enabled: true
  # Who may read the metrics.
  metricsFrom:
    - podSelector: {}
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}
  apiPorts: [443, 6443]  # the API server and the cloud's API
  serverPorts: [5432]  # Postgres; the ports in streaming.kafka are added
  extraEgress: []

# Runs `stowage release` after `helm uninstall`.
releaseOnUninstall: true
