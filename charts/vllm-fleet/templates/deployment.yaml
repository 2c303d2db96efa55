apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "vllm-fleet.fullname" . }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "vllm-fleet.labels" . | nindent 4 }}
spec:
  replicas: {{ dig "replicas" 2 .Values.AsMap }}
  # An earlier release's operator holds no Lease, so it must be gone first. Models serve while none runs.
  strategy:
    type: Recreate
  selector:
    matchLabels:
      {{- include "vllm-fleet.operatorLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "vllm-fleet.operatorLabels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "vllm-fleet.serviceAccountName" . }}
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
              {{- include "vllm-fleet.operatorLabels" . | nindent 14 }}
      containers:
        - name: operator
          image: {{ include "vllm-fleet.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [vllm-fleet]
          args:
            - operator
            - --lease={{ .Release.Namespace }}/{{ include "vllm-fleet.fullname" . }}-operator
            {{- with .Values.watchNamespace }}
            - --watch-namespace={{ . }}
            {{- end }}
            - --health-port={{ .Values.healthPort }}
            - --log-level={{ .Values.logLevel }}
            - --log-format={{ .Values.logFormat | default "json" }}
          ports:
            - name: health
              containerPort: {{ .Values.healthPort }}
          # Listing a large cluster can keep the process busy for a while, which is no reason to restart it.
          startupProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 5
            timeoutSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
          {{- with .Values.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- with .Values.extraEnv }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- with .Values.extraVolumeMounts }}
          volumeMounts:
            {{- toYaml . | nindent 12 }}
          {{- end }}
      {{- with .Values.extraVolumes }}
      volumes:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- with get $.Values $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
