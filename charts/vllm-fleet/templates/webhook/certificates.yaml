{{- $webhook := include "vllm-fleet.webhook" . | fromYaml }}
{{- $certManager := $webhook.certificates.certManager }}
{{- $validity := int64 $webhook.certificates.validitySeconds }}
{{- if and $webhook.enabled (not $certManager.enabled) }}
# The replicas fill it. Being the chart's, it goes with the release, and they need no right to create Secrets.
apiVersion: v1
kind: Secret
{{ include "vllm-fleet.metadata" (list . $webhook.secret .Release.Namespace) }}
  annotations:
    vllmfleet.io/validity-seconds: {{ quote $validity }}
type: Opaque
{{- else if $webhook.enabled }}
{{- if lt $validity 3600 }}
{{- fail "cert-manager needs webhook.certificates.validitySeconds to be at least 3600." }}
{{- end }}
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "vllm-fleet.metadata" (list . $webhook.name .Release.Namespace) }}
spec:
  secretName: {{ $webhook.secret }}
  dnsNames: [{{ $webhook.name }}.{{ .Release.Namespace }}.svc]
  duration: {{ $validity }}s
  privateKey: {algorithm: ECDSA, rotationPolicy: Always}
  issuerRef: {{ $certManager.issuerRef | default (dict "kind" "Issuer" "name" $webhook.name) | toJson }}
{{- if not $certManager.issuerRef }}
---
# A self-signed serving certificate would change the caBundle before the kubelet changes the pods' files.
# So there is an authority, which keeps its key when it is renewed.
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "vllm-fleet.metadata" (list . $webhook.name .Release.Namespace) }}
spec:
  ca: {secretName: {{ $webhook.name }}-authority}
---
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "vllm-fleet.metadata" (list . (print $webhook.name "-authority") .Release.Namespace) }}
spec:
  isCA: true
  commonName: vllm-fleet authority
  secretName: {{ $webhook.name }}-authority
  duration: 87600h
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
  issuerRef: {kind: Issuer, name: {{ $webhook.name }}-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "vllm-fleet.metadata" (list . (print $webhook.name "-self-signed") .Release.Namespace) }}
spec:
  selfSigned: {}
{{- end }}
{{- end }}
