{{/* The values under `monitoring`, and the start of this release's job names. Read it with fromYaml. */}}
{{- define "vllm-fleet.monitoring" -}}
{{- $job := dict "job" (printf "%s/%s" .Release.Namespace (include "vllm-fleet.fullname" .)) -}}
{{- merge $job .Values.monitoring | toYaml -}}
{{- end -}}

{{/* Takes the chart's context as `root`, the name's `suffix`, and more `labels`. */}}
{{- define "vllm-fleet.monitoringMetadata" -}}
name: {{ include "vllm-fleet.fullname" .root }}-{{ .suffix }}
namespace: {{ .root.Release.Namespace | quote }}
labels:
  {{- merge (include "vllm-fleet.labels" .root | fromYaml) .labels | toYaml | nindent 2 }}
{{- end -}}
