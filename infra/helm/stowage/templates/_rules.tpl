{{/*
For each role, as YAML: its rules for the whole cluster under "*", and its rules for single namespaces under their names.
Nothing but the actuator's rules under `act`, and the release's, allows a write.
*/}}

{{- define "stowage.rules.watcher" -}}
"*":
  - apiGroups: [""]
    resources: [pods, nodes, namespaces, limitranges, persistentvolumes, persistentvolumeclaims, replicationcontrollers]
    verbs: [list, watch]
  - {apiGroups: [apps], resources: [daemonsets, replicasets, statefulsets], verbs: [list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [csinodes, storageclasses], verbs: [list, watch]}
  - {apiGroups: [karpenter.sh], resources: [nodeclaims, nodeoverlays, nodepools], verbs: [list, watch]}
  {{- range .Values.nodeClasses }}
  - {apiGroups: [{{ regexFind "\\..*" . | trimPrefix "." | quote }}], resources: [{{ regexFind "^[^.]*" . | quote }}], verbs: [list, watch]}
  {{- end }}
{{- $prices := and (eq .Values.provider "karpenter") (not .Values.catalog.configMap) }}
{{- $karpenter := .Values.karpenter }}
  {{- if $prices }}
  - {apiGroups: [""], resources: [services], verbs: [list]}
  {{- end }}
kube-system:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [stowage-pause], verbs: [list, watch]}
{{- if $prices }}
{{- if ne $karpenter.namespace "kube-system" }}
{{ quote $karpenter.namespace }}:
{{- end }}
  - {apiGroups: [""], resources: [services/proxy], resourceNames: [{{ printf "%s:%s" $karpenter.service $karpenter.port | quote }}], verbs: [get]}
{{- end }}
{{- end -}}

{{- define "stowage.rules.actuator" -}}
{{- $provider := .Values.provider -}}
"*":
  {{- if eq $provider "ec2" }}
  - {apiGroups: [karpenter.k8s.aws], resources: [ec2nodeclasses], verbs: [get, list]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list]}
  {{- end }}
{{- if .Values.act }}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, patch]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list]}
  - {apiGroups: [""], resources: [pods/eviction, events], verbs: [create]}
  - {apiGroups: [apps], resources: [replicasets], verbs: [list]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [list]}
  - {apiGroups: [karpenter.sh], resources: [nodepools], verbs: [get]}
  {{- if eq $provider "karpenter" }}
  - {apiGroups: [karpenter.sh], resources: [nodeclaims], verbs: [get, list, create, delete]}
  # A claim's owner reference blocks its pool's deletion, which some clusters admit only with this.
  - {apiGroups: [karpenter.sh], resources: [nodepools/finalizers], verbs: [update]}
  {{- else }}
  - {apiGroups: [""], resources: [nodes, pods], verbs: [delete]}
  - {apiGroups: [karpenter.sh], resources: [nodeclaims], verbs: [get, patch, delete]}
  {{- end }}
  {{- if eq $provider "ec2" }}
  - {apiGroups: [karpenter.k8s.aws], resources: [ec2nodeclasses/status], verbs: [patch]}
  - {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
  {{- else if eq $provider "simulated" }}
  - {apiGroups: [""], resources: [nodes], verbs: [create]}
  {{- end }}
kube-system:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [stowage-pause], verbs: [get]}
  # For the circuit breaker's pause. RBAC cannot limit a create to one name.
  - {apiGroups: [""], resources: [configmaps], verbs: [create]}
{{- end }}
{{- end -}}

{{- define "stowage.rules.release" -}}
"*":
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, patch]}
  - {apiGroups: [karpenter.sh], resources: [nodeclaims], verbs: [get, list, patch]}
kube-system:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [stowage-pause], verbs: [get]}
{{- end -}}

{{/* A role's rules, bound to an account. Takes root, role, account and annotations. */}}
{{- define "stowage.grant" -}}
{{- $scopes := include (print "stowage.rules." .role) .root | fromYaml }}
{{- with $scopes.Error }}{{ fail . }}{{ end }}
{{- $name := printf "%s:%s:%s" (include "stowage.name" .root) .root.Release.Namespace .role }}
{{- range $scope, $rules := $scopes }}
{{- if $rules }}
{{- $kind := eq $scope "*" | ternary "ClusterRole" "Role" }}
{{- $metadata := dict "name" $name "labels" (include "stowage.labels" $.root | fromYaml) "annotations" $.annotations }}
{{- if ne $scope "*" }}{{ $_ := set $metadata "namespace" $scope }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules:
  {{- range $rules }}
  - {{ toJson . }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $.account }}, namespace: {{ quote $.root.Release.Namespace }}}
{{- end }}
{{- end }}
{{- end -}}
