{{- $only := .Values.watchNamespace }}
{{- if and $only .Values.migrations.cordon }}
{{- fail "migrations.cordon cannot go with watchNamespace, under which no CUDAMigration is run." }}
{{- end }}
{{- $name := printf "%s-operator" (include "vllm-fleet.fullname" .) }}
{{- range $kind := $only | empty | ternary (list "ClusterRole") (list "ClusterRole" "Role") }}
{{- $metadata := dict "name" $name "labels" (include "vllm-fleet.labels" $ | fromYaml) }}
{{- if eq $kind "Role" }}
{{- $_ := set $metadata "namespace" $only }}
{{- else if $only }}
{{- /* Releases in different namespaces may have the same name. */}}
{{- $_ := set $metadata "name" (printf "%s-%s" $name $only) }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- if eq $kind "ClusterRole" }}
  {{- include "vllm-fleet.verdictRules" $ | nindent 2 }}
  {{- end }}
  {{- if or (eq $kind "Role") (not $only) }}
  {{- include "vllm-fleet.namespaceRules" $ | nindent 2 }}
  {{- end }}
  {{- if not $only }}
  {{- include "vllm-fleet.clusterRules" $ | nindent 2 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $metadata.name }}
subjects:
  - kind: ServiceAccount
    name: {{ include "vllm-fleet.serviceAccountName" $ }}
    namespace: {{ $.Release.Namespace }}
{{- end }}
