# For each alert: series that raise it, and near misses that must not. One sample a minute.
# `at` is a time at which it fires, and `early` one at which it does not yet.
# OPERATOR and WEBHOOK stand for the job labels.
VLLMFleetNoLeader:
  early: 6m
  at: 9m
  fires:
    vllmfleet_leader{OPERATOR, pod="a"}: 1 1 1 stale
    vllmfleet_leader{OPERATOR, pod="b"}: 0x20
    vllmfleet_leader{job="another-release"}: 1x20
  quiet:
    vllmfleet_leader{OPERATOR, pod="a"}: 1 1 1 stale
    vllmfleet_leader{OPERATOR, pod="b"}: 0 0 0 0 1x20
VLLMFleetCacheStale:
  early: 9m
  at: 15m
  count: 2
  fires:
    vllmfleet_cache_failures_total{OPERATOR, pod="a", resource="pods"}: 0+4x20
    vllmfleet_cache_synced{OPERATOR, pod="a", resource="nodes"}: 0x20
  quiet:
    vllmfleet_cache_failures_total{OPERATOR, pod="a", resource="pods"}: 0 4 8x20
    vllmfleet_cache_synced{OPERATOR, pod="a", resource="nodes"}: 0 0 1x20
VLLMFleetReconcilesFailing:
  early: 14m
  at: 20m
  fires:
    vllmfleet_reconciles_total{OPERATOR, result="error"}: 0+1x30
  quiet:
    vllmfleet_reconciles_total{OPERATOR, result="error"}: 0 50 90x30
    vllmfleet_reconciles_total{OPERATOR, result="conflict"}: 0+9x30
VLLMFleetQueueSlow:
  early: 14m
  at: 20m
  fires:
    vllmfleet_queue_wait_seconds_bucket{OPERATOR, le="10.0"}: 0+80x30
    vllmfleet_queue_wait_seconds_bucket{OPERATOR, le="30.0"}: 0+100x30
    vllmfleet_queue_wait_seconds_bucket{OPERATOR, le="+Inf"}: 0+100x30
  quiet:
    vllmfleet_queue_wait_seconds_bucket{OPERATOR, le="10.0"}: 0+95x30
    vllmfleet_queue_wait_seconds_bucket{OPERATOR, le="30.0"}: 0+100x30
    vllmfleet_queue_wait_seconds_bucket{OPERATOR, le="+Inf"}: 0+100x30
VLLMFleetDeploymentDown:
  early: 9m
  at: 11m
  fires:
    vllmfleet_deployment_ready_replicas{OPERATOR, namespace="ml", deployment="chat"}: 0x20
    vllmfleet_deployment_desired_replicas{OPERATOR, namespace="ml", deployment="chat"}: 2x20
    vllmfleet_deployment_serving{OPERATOR, namespace="ml", deployment="chat"}: 1x20
  quiet:
    vllmfleet_deployment_ready_replicas{OPERATOR, namespace="ml", deployment="chat"}: 1x20
    vllmfleet_deployment_desired_replicas{OPERATOR, namespace="ml", deployment="chat"}: 2x20
    vllmfleet_deployment_serving{OPERATOR, namespace="ml", deployment="chat"}: 1x20
    vllmfleet_deployment_ready_replicas{OPERATOR, namespace="ml", deployment="scaled-to-zero"}: 0x20
    vllmfleet_deployment_desired_replicas{OPERATOR, namespace="ml", deployment="scaled-to-zero"}: 0x20
    vllmfleet_deployment_serving{OPERATOR, namespace="ml", deployment="scaled-to-zero"}: 1x20
    vllmfleet_deployment_ready_replicas{OPERATOR, namespace="ml", deployment="installing"}: 0x20
    vllmfleet_deployment_desired_replicas{OPERATOR, namespace="ml", deployment="installing"}: 2x20
VLLMFleetDeploymentStuck:
  early: 29m
  at: 31m
  fires:  # Across a failover, and a change of phase.
    vllmfleet_deployment_phase{OPERATOR, pod="a", deployment="chat", phase="Blocked"}: 1x20 stale
    vllmfleet_deployment_phase{OPERATOR, pod="b", deployment="chat", phase="Degraded"}: _x20 1x20
  quiet:
    vllmfleet_deployment_phase{OPERATOR, deployment="chat", phase="Progressing"}: 1x40
VLLMFleetRolledBack:
  early: 0m
  at: 2m
  fires:
    vllmfleet_deployment_phase{OPERATOR, deployment="chat", phase="RolledBack", reason="AnalysisFailed"}: 1x5
  quiet:
    vllmfleet_deployment_phase{OPERATOR, deployment="chat", phase="RolledBack", reason="Aborted"}: 1x5
    vllmfleet_deployment_phase{OPERATOR, deployment="rank", phase="Healthy", reason="Serving"}: 1x5
VLLMFleetRolloutPaused:
  early: 239m
  at: 241m
  fires:
    vllmfleet_rollout_phase{OPERATOR, deployment="chat", phase="Paused"}: 1x250
  quiet:
    vllmfleet_rollout_phase{OPERATOR, deployment="chat", phase="Stepping"}: 1x250
VLLMFleetMigrationStuck:
  early: 239m
  at: 241m
  fires:
    vllmfleet_migration_phase{OPERATOR, migration="cuda-13", phase="Blocked"}: 1x250
  quiet:
    vllmfleet_migration_phase{OPERATOR, migration="cuda-13", phase="Completed"}: 1x250
VLLMFleetPinExpired:
  early: 4m
  at: 6m
  fires:
    vllmfleet_pin_expired{OPERATOR, deployment="chat"}: 1x10
  quiet:
    vllmfleet_pin_expired{OPERATOR, deployment="chat"}: 0x10
VLLMFleetGateDown:
  early: 4m
  at: 6m
  fires:
    up{WEBHOOK, pod="a"}: 0x10
    up{OPERATOR}: 1x10
  quiet:
    up{WEBHOOK, pod="a"}: 0x10
    up{WEBHOOK, pod="b"}: 1x10
VLLMFleetGateErrors:
  early: 1m
  at: 3m
  fires:
    vllmfleet_gate_internal_errors_total{WEBHOOK}: 0 0 1x5
  quiet:
    vllmfleet_gate_internal_errors_total{WEBHOOK}: 7x7
VLLMFleetGateSlow:
  early: 9m
  at: 15m
  fires:
    vllmfleet_gate_review_duration_seconds_bucket{WEBHOOK, le="2.5"}: 0+90x20
    vllmfleet_gate_review_duration_seconds_bucket{WEBHOOK, le="5.0"}: 0+100x20
    vllmfleet_gate_review_duration_seconds_bucket{WEBHOOK, le="+Inf"}: 0+100x20
  quiet:
    vllmfleet_gate_review_duration_seconds_bucket{WEBHOOK, le="2.5"}: 0+100x20
    vllmfleet_gate_review_duration_seconds_bucket{WEBHOOK, le="5.0"}: 0+100x20
    vllmfleet_gate_review_duration_seconds_bucket{WEBHOOK, le="+Inf"}: 0+100x20
