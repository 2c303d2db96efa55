{{- $webhook := include "vllm-fleet.webhook" . | fromYaml }}
{{- if $webhook.enabled }}
apiVersion: v1
kind: Service
{{ include "vllm-fleet.metadata" (list . $webhook.name .Release.Namespace) }}
    app.kubernetes.io/component: webhook
spec:
  selector:
    {{- include "vllm-fleet.webhookLabels" . | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: https}
    - {name: metrics, port: {{ .Values.healthPort }}, targetPort: health}
---
{{ include "vllm-fleet.disruptionBudget" (list . "webhook") }}
{{- end }}
