{{- range $it := include "stowage.components" . | fromYaml }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $it.name }}
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "stowage.labels" $ | nindent 4 }}
  {{- if has "actuator" $it.roles }}
  annotations: {{ toJson $.Values.serviceAccountAnnotations }}
  {{- end }}
{{- range list "watcher" "actuator" }}
{{- if has . $it.roles }}
{{- include "stowage.grant" (dict "root" $ "role" . "account" $it.name "annotations" dict) }}
{{- end }}
{{- end }}
{{- end }}
