{{- define "stowage.name" -}}
{{- $name := contains "stowage" .Release.Name | ternary .Release.Name (printf "%s-stowage" .Release.Name) -}}
{{- $name | trunc 40 | trimSuffix "-" -}}
{{- end -}}

{{- define "stowage.selector" -}}
app.kubernetes.io/name: stowage
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "stowage.labels" -}}
{{ include "stowage.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* As YAML: each workload by its component, with its name, its roles and whether they call the API server. */}}
{{- define "stowage.components" -}}
{{- $name := include "stowage.name" . -}}
{{- if eq .Values.mode "embedded" }}
embedded: {name: {{ $name }}, roles: [watcher, processor, arbiter, actuator], api: true}
{{- else }}
watcher: {name: {{ $name }}-watcher, roles: [watcher], api: true}
processor: {name: {{ $name }}-processor, roles: [processor], api: false}
arbiter: {name: {{ $name }}-arbiter, roles: [arbiter], api: false}
actuator: {name: {{ $name }}-actuator, roles: [actuator], api: true}
{{- end }}
{{- end -}}

{{/* What every pod's spec has. */}}
{{- define "stowage.placement" -}}
affinity:
  nodeAffinity:
    # Never on a node that Stowage could remove.
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions:
            - {key: karpenter.sh/nodepool, operator: DoesNotExist}
nodeSelector: {{ merge (dict "kubernetes.io/os" "linux") .Values.nodeSelector | toJson }}
tolerations: {{ toJson .Values.tolerations }}
priorityClassName: {{ quote .Values.priorityClassName }}
imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
# A Service named stowage-kafka would otherwise set variables that look like Stowage's own.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
{{- end -}}

{{/* What every container has. */}}
{{- define "stowage.container" -}}
name: stowage
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end -}}
