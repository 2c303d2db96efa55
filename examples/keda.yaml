# Scales the VLLMDeployment chat on its queue, from a Prometheus that scrapes the chart's monitor for models.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: chat
spec:
  scaleTargetRef: {apiVersion: vllmfleet.io/v1alpha1, kind: VLLMDeployment, name: chat}
  minReplicaCount: 1              # With no pod there is no queue to wake it: see docs/guides/serving.md.
  maxReplicaCount: 8
  triggers:                       # Each sum is divided by its threshold, and the greater wins.
    - type: prometheus
      metadata:
        serverAddress: http://prometheus-operated.monitoring.svc:9090
        query: sum(vllm:num_requests_waiting{namespace="default", deployment="chat"})
        threshold: "4"
        ignoreNullValues: "false" # A failed scrape is no empty queue.
    - type: prometheus            # An empty queue alone would take away the pods that emptied it.
      metadata:
        serverAddress: http://prometheus-operated.monitoring.svc:9090
        query: sum(vllm:num_requests_running{namespace="default", deployment="chat"})
        threshold: "48"           # Below what one pod can run at once.
        ignoreNullValues: "false"
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:                   # A pod takes minutes to load.
        scaleUp:
          policies: [{type: Pods, value: 2, periodSeconds: 300}]
        scaleDown:
          stabilizationWindowSeconds: 900
          policies: [{type: Pods, value: 1, periodSeconds: 300}]
