{{- $embedded := eq .Values.mode "embedded" }}
{{- range $component, $it := include "stowage.components" . | fromYaml }}
{{- with $ }}
---
apiVersion: apps/v1
kind: {{ $embedded | ternary "StatefulSet" "Deployment" }}
metadata:
  name: {{ $it.name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "stowage.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "stowage.selector" . | nindent 6 }}
      app.kubernetes.io/component: {{ $component }}
  {{- if $embedded }}
  replicas: 1
  serviceName: {{ include "stowage.name" . }}
  # So that a corrected setting replaces a pod that never became ready.
  podManagementPolicy: Parallel
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: {{ quote .Values.embedded.storage }}}}
        {{- with .Values.embedded.storageClassName }}
        storageClassName: {{ quote . }}
        {{- end }}
  {{- else }}
  replicas: {{ get .Values.streaming.replicas $component }}
  {{- end }}
  template:
    metadata:
      labels: {{- include "stowage.labels" . | nindent 8 }}
        app.kubernetes.io/component: {{ $component }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      {{- include "stowage.placement" . | nindent 6 }}
      serviceAccountName: {{ $it.name }}
      automountServiceAccountToken: {{ $it.api }}
      containers:
        - {{- include "stowage.container" . | nindent 10 }}
          args: [run, --roles, {{ join "," $it.roles | quote }}]
          env:
            - {name: STOWAGE_ACT, value: {{ quote .Values.act }}}
            - {name: STOWAGE_PROVIDER, value: {{ quote .Values.provider }}}
            - {name: STOWAGE_METRICS_HOST, value: 0.0.0.0}
            - {name: STOWAGE_METRICS_PORT, value: {{ quote .Values.metrics.port }}}
            {{- if $embedded }}
            - {name: STOWAGE_DATABASE, value: "sqlite:////state/stowage.db"}
            {{- else }}
            - {name: STOWAGE_KAFKA, value: {{ required "streaming.kafka must name the brokers" .Values.streaming.kafka | quote }}}
            {{- end }}
            {{- if .Values.catalog.configMap }}
            - {name: STOWAGE_CATALOG, value: /catalog/catalog.csv}
            {{- end }}
            {{- range $flag, $value := .Values.settings }}
            - name: STOWAGE_{{ $flag | replace "-" "_" | upper }}
              {{- if kindIs "slice" $value }}
              value: {{ join " " $value | quote }}
              {{- else }}
              value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}
              {{- end }}
            {{- end }}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- if not $embedded }}
          envFrom:
            - secretRef: {name: {{ required "streaming.secret must name a Secret with the key STOWAGE_DATABASE" .Values.streaming.secret | quote }}}
          {{- end }}
          ports:
            - {name: metrics, containerPort: {{ .Values.metrics.port }}}
          startupProbe: {httpGet: {path: /healthz, port: metrics}, periodSeconds: 5, timeoutSeconds: 5, failureThreshold: 60}
          livenessProbe: {httpGet: {path: /healthz, port: metrics}, periodSeconds: 15, timeoutSeconds: 10, failureThreshold: 4}
          readinessProbe: {httpGet: {path: /readyz, port: metrics}, periodSeconds: 10, timeoutSeconds: 5}
          resources: {{ toJson .Values.resources }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if $embedded }}
            - {name: state, mountPath: /state}
            {{- end }}
            {{- if .Values.catalog.configMap }}
            - {name: catalog, mountPath: /catalog, readOnly: true}
            {{- end }}
            {{- if .Values.streaming.tlsSecret }}
            - {name: tls, mountPath: /tls, readOnly: true}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- with .Values.catalog.configMap }}
        - {name: catalog, configMap: {name: {{ quote . }}}}
        {{- end }}
        {{- with .Values.streaming.tlsSecret }}
        - {name: tls, secret: {secretName: {{ quote . }}, defaultMode: 0440}}
        {{- end }}
{{- end }}
{{- end }}
