# The chart puts its own job names in, and links each alert to its section of docs/guides/monitoring.md.
# `max by` drops the operator's pod from the labels, so that a failover does not start an alert anew.
groups:
  - name: vllm-fleet-operator
    rules:
      - alert: VLLMFleetNoLeader
        expr: absent(vllmfleet_leader{job="vllm-fleet-operator"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No operator leads. Models serve, but rollouts and rollbacks stand still.
      - alert: VLLMFleetCacheStale
        expr: |
          max by (job, pod, resource) (
            rate(vllmfleet_cache_failures_total{job="vllm-fleet-operator"}[5m]) > 0
            or vllmfleet_cache_synced{job="vllm-fleet-operator"} == 0
          )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The operator {{ $labels.pod }} cannot follow {{ $labels.resource }}.
      - alert: VLLMFleetReconcilesFailing
        expr: sum by (job) (rate(vllmfleet_reconciles_total{job="vllm-fleet-operator", result="error"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Reconciles keep failing. The operator's log names the deployments.
      - alert: VLLMFleetQueueSlow
        expr: |
          histogram_quantile(0.9,
            sum by (job, le) (rate(vllmfleet_queue_wait_seconds_bucket{job="vllm-fleet-operator"}[5m]))
          ) > 10
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: One reconcile in ten waits more than 10 s for its turn.

  - name: vllm-fleet-deployments
    rules:
      - alert: VLLMFleetDeploymentDown
        # One that has never served has no stable revision.
        expr: |
          max by (namespace, deployment) (vllmfleet_deployment_ready_replicas{job="vllm-fleet-operator"}) == 0
          and on (namespace, deployment) vllmfleet_deployment_desired_replicas{job="vllm-fleet-operator"} > 0
          and on (namespace, deployment) vllmfleet_deployment_serving{job="vllm-fleet-operator"}
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.deployment }} has no ready pod."
      - alert: VLLMFleetDeploymentStuck
        expr: |
          max by (namespace, deployment) (
            vllmfleet_deployment_phase{job="vllm-fleet-operator", phase=~"Degraded|Blocked"}
          )
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.deployment }} is Degraded or Blocked."
      - alert: VLLMFleetRolledBack
        expr: |
          max by (namespace, deployment, reason) (
            vllmfleet_deployment_phase{job="vllm-fleet-operator", phase="RolledBack", reason!~"Aborted|Undone"}
          )
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.deployment }} was rolled back: {{ $labels.reason }}."
      - alert: VLLMFleetRolloutPaused
        expr: max by (namespace, deployment) (vllmfleet_rollout_phase{job="vllm-fleet-operator", phase="Paused"})
        for: 4h
        labels: {severity: info}
        annotations:
          summary: The rollout of {{ $labels.namespace }}/{{ $labels.deployment }} has been paused for hours.
      - alert: VLLMFleetMigrationStuck
        expr: max by (migration) (vllmfleet_migration_phase{job="vllm-fleet-operator", phase=~"Blocked|Paused"})
        for: 4h
        labels: {severity: info}
        annotations:
          summary: The migration {{ $labels.migration }} has been Blocked or Paused for hours.
      - alert: VLLMFleetPinExpired
        expr: max by (namespace, deployment) (vllmfleet_pin_expired{job="vllm-fleet-operator"}) == 1
        for: 5m
        labels: {severity: info}
        annotations:
          summary: The pin of {{ $labels.namespace }}/{{ $labels.deployment }} has expired.

  - name: vllm-fleet-webhook
    rules:
      - alert: VLLMFleetGateDown
        expr: absent(up{job="vllm-fleet-webhook"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of the webhook answers, so GPU pods fall to its failure policy.
      - alert: VLLMFleetGateErrors
        expr: sum by (job) (increase(vllmfleet_gate_internal_errors_total{job="vllm-fleet-webhook"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A fault of the webhook's own left a review unjudged.
      - alert: VLLMFleetGateSlow
        expr: |
          histogram_quantile(0.99,
            sum by (job, le) (rate(vllmfleet_gate_review_duration_seconds_bucket{job="vllm-fleet-webhook"}[5m]))
          ) > 2.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Reviews take longer than any wait for a registry explains.
