{{- $name := include "vllm-fleet.fullname" . }}
{{- $account := include "vllm-fleet.serviceAccountName" . }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "vllm-fleet.metadata" (list . (print $name "-election") .Release.Namespace) }}
rules:
  # Take, renew and release the Lease.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ $name }}-operator]
    verbs: [get, update]
  # A rule cannot limit create to a name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
---
{{ include "vllm-fleet.roleBinding" (list . (print $name "-election") .Release.Namespace $account) }}
---
{{ include "vllm-fleet.disruptionBudget" (list . "operator") }}
