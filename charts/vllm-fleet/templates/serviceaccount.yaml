{{- if .Values.serviceAccount.create }}
{{- $name := include "vllm-fleet.serviceAccountName" . }}
{{ include "vllm-fleet.serviceAccount" (list . $name .Values.serviceAccount.annotations) }}
{{- end }}
