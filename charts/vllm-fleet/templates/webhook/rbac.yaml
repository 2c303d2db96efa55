{{- $webhook := include "vllm-fleet.webhook" . | fromYaml }}
{{- if $webhook.enabled }}
{{- $keepsCertificates := not $webhook.certificates.certManager.enabled }}
{{- if $webhook.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $webhook.account }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "vllm-fleet.labels" . | nindent 4 }}
  {{- with $webhook.serviceAccount.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
---
{{- end }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $webhook.name }}
  labels:
    {{- include "vllm-fleet.labels" . | nindent 4 }}
rules:
  # The gate's mode, and declared images and pools.
  - apiGroups: [vllmfleet.io]
    resources: [compatibilitypolicies]
    verbs: [list, watch]
  # Cards and drivers, and each namespace's own mode.
  - apiGroups: [""]
    resources: [nodes, namespaces]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [list, watch]
  # A pod's pull secrets, to read its image's metadata. Neither can be listed.
  - apiGroups: [""]
    resources: [secrets, serviceaccounts]
    verbs: [get]
  {{- if $keepsCertificates }}
  # Tell the API server which authority to trust.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [{{ $webhook.name }}]
    verbs: [get, update]
  {{- end }}
{{- range $kind := ternary (list "ClusterRole" "Role") (list "ClusterRole") $keepsCertificates }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $webhook.name }}
  {{- if eq $kind "Role" }}
  namespace: {{ $.Release.Namespace }}
  {{- end }}
  labels:
    {{- include "vllm-fleet.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $webhook.name }}
subjects:
  - kind: ServiceAccount
    name: {{ $webhook.account }}
    namespace: {{ $.Release.Namespace }}
{{- end }}
{{- if $keepsCertificates }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $webhook.name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "vllm-fleet.labels" . | nindent 4 }}
rules:
  # Share the certificate between the replicas.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ $webhook.secret }}]
    verbs: [update]
{{- end }}
{{- end }}
