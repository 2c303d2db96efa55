# Scales the VLLMDeployment chat on its queue. It needs an adapter for custom metrics: see docs/guides/serving.md.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: chat
spec:
  scaleTargetRef: {apiVersion: vllmfleet.io/v1alpha1, kind: VLLMDeployment, name: chat}
  minReplicas: 2
  maxReplicas: 8
  metrics:                        # The one that asks for more pods wins.
    - type: Pods
      pods:
        metric: {name: vllm_num_requests_waiting}
        target: {type: AverageValue, averageValue: "4"}
    - type: Pods                  # An empty queue alone would take away the pods that emptied it.
      pods:
        metric: {name: vllm_num_requests_running}
        target: {type: AverageValue, averageValue: "48"}   # Below what one pod can run at once.
  behavior:                       # A pod takes minutes to load.
    scaleUp:
      policies: [{type: Pods, value: 2, periodSeconds: 300}]
    scaleDown:
      stabilizationWindowSeconds: 900
      policies: [{type: Pods, value: 1, periodSeconds: 300}]
