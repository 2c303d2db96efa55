image:
  # Required. No image is published: build the project's Dockerfile and push it to a registry of yours.
  repository: ""
  # Defaults to the chart's appVersion.
  tag: ""
  # sha256:... Takes the place of the tag.
  digest: ""
  pullPolicy: IfNotPresent

# For the operator's own image, as in [{name: registry-login}]. Models name theirs in their own namespace.
imagePullSecrets: []

# debug, info, warning or error.
logLevel: info

# Serves /healthz and /readyz to the kubelet, and /metrics.
healthPort: 8081

crds:
  # Install and upgrade the CRDs with the release. Uninstalling never removes them.
  # Switch it off to manage them with `vllm-fleet crds`.
  enabled: true

serviceAccount:
  create: true
  # Defaults to the Deployment's name. Required when create is false.
  name: ""
  annotations: {}

rbac:
  # Let holders of the built-in view, edit and admin roles use VLLMDeployments.
  aggregateToDefaultRoles: true

# No limits by default: memory grows with the number of nodes and pods.
resources:
  requests:
    cpu: 100m
    memory: 256Mi

nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
podAnnotations: {}
podLabels: {}

# Variables for the operator, such as HTTPS_PROXY, NO_PROXY and SSL_CERT_FILE.
extraEnv: []
# Volumes and where to mount them, such as the certificate authority of a private registry.
extraVolumes: []
extraVolumeMounts: []
