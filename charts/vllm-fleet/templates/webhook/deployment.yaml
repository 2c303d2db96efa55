{{- $webhook := include "vllm-fleet.webhook" . | fromYaml }}
{{- if $webhook.enabled }}
{{- $volumes := .Values.extraVolumes | default list }}
{{- $mounts := .Values.extraVolumeMounts | default list }}
{{- if $webhook.certificates.certManager.enabled }}
{{- $volumes = append $volumes (dict "name" "webhook-tls" "secret" (dict "secretName" $webhook.secret)) }}
{{- $mounts = append $mounts (dict "name" "webhook-tls" "mountPath" "/etc/webhook-tls" "readOnly" true) }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $webhook.name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "vllm-fleet.labels" . | nindent 4 }}
spec:
  replicas: {{ $webhook.replicas }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "vllm-fleet.webhookLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "vllm-fleet.webhookLabels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ $webhook.account }}
      enableServiceLinks: false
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
              {{- include "vllm-fleet.webhookLabels" . | nindent 14 }}
      containers:
        - name: webhook
          image: {{ include "vllm-fleet.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [vllm-fleet]
          args:
            - webhook
            - --port={{ $webhook.port }}
            - --health-port={{ .Values.healthPort }}
            - --log-level={{ .Values.logLevel }}
            - --log-format={{ .Values.logFormat | default "json" }}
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
          startupProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 90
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
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
          {{- range $field, $value := dict "resources" $webhook.resources "env" .Values.extraEnv "volumeMounts" $mounts }}
          {{- with $value }}
          {{- dict $field . | toYaml | nindent 10 }}
          {{- end }}
          {{- end }}
      {{- with $volumes }}
      volumes:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- with get $.Values $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
{{- end }}
