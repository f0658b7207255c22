# Helm values: act beside Karpenter, on a Kafka with SASL over TLS and a Postgres with TLS.
#
#   kubectl -n stowage create secret generic stowage-tls --from-file=ca.crt
#   kubectl -n stowage create secret generic stowage-servers --from-env-file=servers.env
#
# where servers.env has:
#   STOWAGE_DATABASE=postgresql+psycopg://stowage:PASSWORD@postgres.data/stowage?sslmode=verify-full&sslrootcert=/tls/ca.crt
#   STOWAGE_KAFKA_USERNAME=stowage
#   STOWAGE_KAFKA_PASSWORD=PASSWORD
mode: streaming
act: true
streaming:
  kafka: kafka.data:9094
  secret: stowage-servers
  tlsSecret: stowage-tls
settings:
  kafka-ca-file: /tls/ca.crt
metrics: {podMonitor: true, alerts: true, dashboard: true}
