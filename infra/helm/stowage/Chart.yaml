apiVersion: v2
name: stowage
description: A Kubernetes node autoscaler that judges every node on every round, and can say why
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
