{{- $dashboard := (include "vllm-fleet.monitoring" . | fromYaml).dashboard }}
{{- if $dashboard.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "vllm-fleet.monitoringMetadata" (dict "root" . "suffix" "grafana" "labels" $dashboard.labels) | nindent 2 }}
  {{- with $dashboard.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
data:
  vllm-fleet.json: |
    {{- .Files.Get "monitoring/dashboard.json" | nindent 4 }}
{{- end }}
