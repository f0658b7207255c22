apiVersion: v1
kind: Service
metadata:
  name: {{ include "stowage.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "stowage.labels" . | nindent 4 }}
spec:
  clusterIP: None
  # A pod's metrics matter most when it is not ready.
  publishNotReadyAddresses: true
  selector: {{- include "stowage.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: {{ .Values.metrics.port }}, targetPort: metrics}
{{- if .Values.networkPolicy.enabled }}
{{- range $component, $it := include "stowage.components" . | fromYaml }}
{{- with $ }}
{{- $policy := .Values.networkPolicy }}
{{- $ports := $it.api | ternary $policy.apiPorts list }}
{{- if eq .Values.mode "streaming" }}
{{- $ports = concat $ports $policy.serverPorts }}
{{- range splitList "," .Values.streaming.kafka }}
{{- $ports = append $ports (splitList ":" . | last) }}
{{- end }}
{{- end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $it.name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "stowage.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "stowage.selector" . | nindent 6 }}
      app.kubernetes.io/component: {{ $component }}
  policyTypes: [Ingress, Egress]
  {{- with $policy.metricsFrom }}
  ingress:
    - from: {{ toJson . }}
      ports: [{port: metrics}]
  {{- end }}
  egress:
    - ports:
        - {port: 53, protocol: UDP}
        - {port: 53}
        {{- range toStrings $ports | uniq }}
        - {port: {{ . }}}
        {{- end }}
    {{- with $policy.extraEgress }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}
{{- end }}
{{- end }}
