{{- define "vllm-fleet.webhookContainer" }}
{{- $webhook := include "vllm-fleet.webhook" . | fromYaml }}
args:
  - webhook
  - --port={{ $webhook.port }}
  - --health-port={{ .Values.healthPort }}
  - --log-level={{ .Values.logLevel }}
  - --log-format={{ .Values.logFormat }}
  {{- if eq $webhook.failurePolicy "Fail" }}
  - --fail-closed
  {{- end }}
  {{- if $webhook.certificates.certManager.enabled }}
  - --tls-dir=/etc/webhook-tls
  {{- else }}
  - --tls-secret={{ $webhook.secret }}
  - --service={{ $webhook.name }}
  - --configuration={{ $webhook.name }}
  - --own-namespace={{ .Release.Namespace }}
  {{- end }}
ports:
  - name: https
    containerPort: {{ $webhook.port }}
  - name: health
    containerPort: {{ .Values.healthPort }}
livenessProbe:
  httpGet: {path: /healthz, port: health}
  timeoutSeconds: 5
  failureThreshold: 3
readinessProbe:
  httpGet: {path: /readyz, port: health}
  periodSeconds: 2
  timeoutSeconds: 2
# Go on answering until every API server has heard that this pod is leaving.
lifecycle:
  preStop:
    sleep: {seconds: 5}
{{- end }}

{{- $webhook := include "vllm-fleet.webhook" . | fromYaml }}
{{- if $webhook.enabled }}
{{- $volumes := .Values.extraVolumes | default list }}
{{- $mounts := .Values.extraVolumeMounts | default list }}
{{- if $webhook.certificates.certManager.enabled }}
{{- $volumes = append $volumes (dict "name" "webhook-tls" "secret" (dict "secretName" $webhook.secret)) }}
{{- $mounts = append $mounts (dict "name" "webhook-tls" "mountPath" "/etc/webhook-tls" "readOnly" true) }}
{{- end }}
{{- include "vllm-fleet.deployment" (dict
  "root" .
  "component" "webhook"
  "name" $webhook.name
  "replicas" $webhook.replicas
  "account" $webhook.account
  "resources" $webhook.resources
  "volumes" $volumes
  "mounts" $mounts
  "container" (include "vllm-fleet.webhookContainer" .)
) }}
{{- end }}
