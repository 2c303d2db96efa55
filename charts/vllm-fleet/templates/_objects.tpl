{{/* Each takes a list that starts with the chart's context. */}}

{{/* Then the name, and the namespace, which is empty for a cluster-wide object. */}}
{{- define "vllm-fleet.metadata" -}}
metadata:
  name: {{ index . 1 }}
  {{- with index . 2 }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "vllm-fleet.labels" (first .) | nindent 4 }}
{{- end -}}

{{/* Then the name and the annotations. */}}
{{- define "vllm-fleet.serviceAccount" -}}
{{- $root := first . -}}
apiVersion: v1
kind: ServiceAccount
{{ include "vllm-fleet.metadata" (list $root (index . 1) $root.Release.Namespace) }}
  {{- with index . 2 }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end -}}

{{/* Then the role's name, its namespace or none for a ClusterRole, and the service account that gets it. */}}
{{- define "vllm-fleet.roleBinding" -}}
{{- $kind := index . 2 | empty | ternary "ClusterRole" "Role" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
{{ include "vllm-fleet.metadata" . }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ index . 1 }}
subjects:
  - kind: ServiceAccount
    name: {{ index . 3 }}
    namespace: {{ (first .).Release.Namespace | quote }}
{{- end -}}

{{/* Then the component. */}}
{{- define "vllm-fleet.disruptionBudget" -}}
{{- $root := first . -}}
{{- $name := printf "%s-%s" (include "vllm-fleet.fullname" $root) (last .) -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "vllm-fleet.metadata" (list $root $name $root.Release.Namespace) }}
spec:
  # Neither a lone replica nor a broken one holds up a drain.
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include (printf "vllm-fleet.%sLabels" (last .)) $root | nindent 6 }}
{{- end -}}
