{{- $webhook := include "vllm-fleet.webhook" . | fromYaml }}
{{- if $webhook.enabled }}
apiVersion: v1
kind: Service
metadata:
  name: {{ $webhook.name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "vllm-fleet.labels" . | nindent 4 }}
    app.kubernetes.io/component: webhook
spec:
  selector:
    {{- include "vllm-fleet.webhookLabels" . | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: https}
    - {name: metrics, port: {{ .Values.healthPort }}, targetPort: health}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $webhook.name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "vllm-fleet.labels" . | nindent 4 }}
spec:
  # Neither a lone replica nor a broken one holds up a drain.
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "vllm-fleet.webhookLabels" . | nindent 6 }}
{{- end }}
