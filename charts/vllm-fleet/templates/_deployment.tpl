{{/*
What the operator's and the webhook's Deployments share. Takes the chart's context as `root`, the `component`,
its `name`, `replicas`, `account`, `resources`, `volumes` and `mounts`, and the rest of its `container`.
*/}}
{{- define "vllm-fleet.deployment" -}}
{{- $values := .root.Values -}}
{{- $selector := include (printf "vllm-fleet.%sLabels" .component) .root -}}
apiVersion: apps/v1
kind: Deployment
{{ include "vllm-fleet.metadata" (list .root .name .root.Release.Namespace) }}
spec:
  replicas: {{ .replicas }}
  # An old replica stops only once a new one is ready.
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (fromYaml $selector) $values.podLabels | toYaml | nindent 8 }}
      {{- with $values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ .account }}
      enableServiceLinks: false
      # The image names its numeric user. Leaving it out here lets OpenShift assign another.
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      # A preference, so that a cluster of one node still runs both.
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- $selector | nindent 14 }}
      {{- with .volumes }}
      volumes:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- with get $values $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      containers:
        - name: {{ .component }}
          image: {{ include "vllm-fleet.image" .root | quote }}
          imagePullPolicy: {{ $values.image.pullPolicy }}
          command: [vllm-fleet]
          # Listing a large cluster can keep the process busy for a while, which is no reason to restart it.
          startupProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 90
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
          {{- range $field, $value := dict "resources" .resources "env" $values.extraEnv "volumeMounts" .mounts }}
          {{- with $value }}
          {{- dict $field . | toYaml | nindent 10 }}
          {{- end }}
          {{- end }}
          {{- .container | trim | nindent 10 }}
{{- end -}}
