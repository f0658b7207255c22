# Stowage's roles on Kafka and Postgres. See docs/install.md.
#
#   On a simulated cluster:  STOWAGE_ACT=true STOWAGE_PROVIDER=simulated docker compose --profile simulated up --build
#   Observing your own:      CLUSTER_FOLDER=./cluster docker compose up --build
#
# No port is published: Kafka and Postgres can be reached only from these containers.
name: stowage

x-settings: &settings
  STOWAGE_KAFKA: kafka:9092
  STOWAGE_DATABASE: postgresql+psycopg://stowage@postgres:5432/stowage
  PGPASSWORD: ${POSTGRES_PASSWORD:-stowage}
  STOWAGE_ACT: ${STOWAGE_ACT:-false}
  STOWAGE_PROVIDER: ${STOWAGE_PROVIDER:-karpenter}
  STOWAGE_CATALOG: ${CATALOG-/cluster/catalog.csv}
  STOWAGE_METRICS_HOST: 0.0.0.0
  STOWAGE_METRICS_PORT: "8080"
  KUBECONFIG: /cluster/kubeconfig

x-role: &role
  build: {context: ., dockerfile: infra/image/Dockerfile, target: stowage}
  environment: *settings
  volumes: ["${CLUSTER_FOLDER:-simulated}:/cluster:ro"]
  read_only: true
  tmpfs: ["/tmp:mode=1777"]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  healthcheck:
    test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8080/healthz')"]
    interval: 10s
    start_period: 60s
  depends_on:
    kafka: {condition: service_healthy}
    postgres: {condition: service_healthy}
    cluster: {condition: service_healthy, required: false, restart: true}

services:
  watcher:
    <<: *role
    command: [run, --roles, watcher]

  processor:
    <<: *role
    command: [run, --roles, processor]
    scale: 2

  arbiter:
    <<: *role
    command: [run, --roles, arbiter]

  actuator:
    <<: *role
    command: [run, --roles, actuator]

  kafka:
    image: apache/kafka:4.4.0
    environment:
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_NODE_ID: "1"
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://127.0.0.1:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
    volumes: ["kafka:/var/lib/kafka/data"]
    restart: unless-stopped
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:9092", --list]
      interval: 15s
      start_period: 60s

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: stowage
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-stowage}
    volumes: ["postgres:/var/lib/postgresql/data"]
    restart: unless-stopped
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, stowage]
      interval: 5s
      start_period: 60s

  # A real API server, scheduler and controllers, with simulated nodes. It writes a kubeconfig and a catalog.
  cluster:
    profiles: [simulated]
    build: {context: ., dockerfile: infra/image/Dockerfile, target: simulated-cluster}
    command: [--cluster-only, --nodes, "20", --folder, /cluster, --bind, 0.0.0.0, --host, cluster]
    volumes: ["simulated:/cluster"]
    healthcheck:
      test: [CMD, test, -f, /cluster/kubeconfig]
      interval: 5s
      start_period: 120s

volumes:
  kafka:
  postgres:
  simulated:
