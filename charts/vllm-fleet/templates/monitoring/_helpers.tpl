{{/* As in values.yaml, which `helm upgrade --reuse-values` replaces with that of the release before. */}}
{{- define "vllm-fleet.monitoringDefaults" -}}
labels: {}
podMonitors: {enabled: false, models: true, interval: 30s}
rules: {enabled: false, disabled: [], docsUrl: docs/guides/monitoring.md}
dashboard: {enabled: false, labels: {grafana_dashboard: "1"}, annotations: {}}
{{- end -}}

{{/* The values under `monitoring`, and the start of this release's job names. Read it with fromYaml. */}}
{{- define "vllm-fleet.monitoring" -}}
{{- $defaults := include "vllm-fleet.monitoringDefaults" . | fromYaml -}}
{{- $job := dict "job" (printf "%s/%s" .Release.Namespace (include "vllm-fleet.fullname" .)) -}}
{{- mergeOverwrite $defaults (.Values.monitoring | default dict) $job | toYaml -}}
{{- end -}}

{{/* Takes the chart's context as `root`, the name's `suffix`, and more `labels`. */}}
{{- define "vllm-fleet.monitoringMetadata" -}}
name: {{ include "vllm-fleet.fullname" .root }}-{{ .suffix }}
namespace: {{ .root.Release.Namespace | quote }}
labels:
  {{- merge (include "vllm-fleet.labels" .root | fromYaml) .labels | toYaml | nindent 2 }}
{{- end -}}
