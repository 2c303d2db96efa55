{{- $monitoring := include "vllm-fleet.monitoring" . | fromYaml }}
{{- if $monitoring.podMonitors.enabled }}
{{- $hasWebhook := (include "vllm-fleet.webhook" . | fromYaml).enabled }}
{{- range $component := ternary (list "operator" "webhook") (list "operator") $hasWebhook }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "vllm-fleet.monitoringMetadata" (dict "root" $ "suffix" $component "labels" $monitoring.labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include (printf "vllm-fleet.%sLabels" $component) $ | nindent 6 }}
  podMetricsEndpoints:
    - port: health
      interval: {{ $monitoring.podMonitors.interval }}
      # A deployment's series name its own namespace, which the pod's must not replace.
      honorLabels: true
      relabelings:
        - {action: replace, targetLabel: job, replacement: "{{ $monitoring.job }}-{{ $component }}"}
{{- end }}
{{- if $monitoring.podMonitors.models }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "vllm-fleet.monitoringMetadata" (dict "root" . "suffix" "models" "labels" $monitoring.labels) | nindent 2 }}
spec:
  namespaceSelector:
    {{- if .Values.watchNamespace }}
    matchNames: [{{ .Values.watchNamespace | quote }}]
    {{- else }}
    any: true
    {{- end }}
  selector:
    matchExpressions:
      - {key: vllmfleet.io/deployment, operator: Exists}
      - {key: vllmfleet.io/revision, operator: Exists}
  podMetricsEndpoints:
    - port: http
      interval: {{ $monitoring.podMonitors.interval }}
      relabelings:
        - {action: replace, targetLabel: job, replacement: "{{ $monitoring.job }}-models"}
        - {action: replace, targetLabel: deployment, sourceLabels: [__meta_kubernetes_pod_label_vllmfleet_io_deployment]}
        - {action: replace, targetLabel: revision, sourceLabels: [__meta_kubernetes_pod_label_vllmfleet_io_revision]}
{{- end }}
{{- end }}
