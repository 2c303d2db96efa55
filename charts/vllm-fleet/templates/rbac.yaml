{{- $only := .Values.watchNamespace }}
{{- if and $only .Values.migrations.cordon }}
{{- fail "migrations.cordon cannot go with watchNamespace, under which no CUDAMigration is run." }}
{{- end }}
{{- $name := printf "%s-operator" (include "vllm-fleet.fullname" .) }}
{{- $account := include "vllm-fleet.serviceAccountName" . }}
{{- /* Releases in different namespaces may have the same name. */}}
{{- $clusterName := list $name $only | compact | join "-" }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "vllm-fleet.metadata" (list . $clusterName "") }}
rules:
  {{- include "vllm-fleet.verdictRules" . | nindent 2 }}
  {{- if not $only }}
  {{- include "vllm-fleet.namespaceRules" . | nindent 2 }}
  {{- include "vllm-fleet.clusterRules" . | nindent 2 }}
  {{- end }}
---
{{ include "vllm-fleet.roleBinding" (list . $clusterName "" $account) }}
{{- if $only }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "vllm-fleet.metadata" (list . $name $only) }}
rules:
  {{- include "vllm-fleet.namespaceRules" . | nindent 2 }}
---
{{ include "vllm-fleet.roleBinding" (list . $name $only $account) }}
{{- end }}
