# Argo CD's health checks for VLLMDeployment and CUDAMigration, as a patch for argocd-cm. See docs/guides/migrating.md.
#   kubectl -n argocd patch configmap argocd-cm --type merge --patch-file examples/argocd/health.yaml
#
# A sync with waves or hooks goes on at Healthy, fails at Degraded, and waits at anything else.
# So whatever may be waiting for a commit is Healthy: the commit could not arrive otherwise.
data:
  resource.customizations.health.vllmfleet.io_VLLMDeployment: |
    local status = obj.status or {}
    if status.phase == nil or (status.observedGeneration or 0) < (obj.metadata.generation or 0) then
      return {status = "Progressing", message = "Waiting for the operator to see the spec."}
    end

    local conditions = {Ready = {}, Available = {}}
    for _, condition in ipairs(status.conditions or {}) do
      conditions[condition.type] = condition
    end
    local message = status.message or ""

    local reason = conditions.Ready.reason
    if status.phase == "Paused" and (reason == "AwaitingMigration" or reason == "PausedByMigration") then
      local serves = conditions.Available.status == "True"
      return {status = serves and "Healthy" or "Degraded", message = message}
    end

    local health = {
      Healthy = "Healthy",
      Progressing = "Progressing",
      Paused = "Suspended",
      Blocked = "Degraded",
      RolledBack = "Degraded",
      Degraded = "Degraded",
    }
    return {status = health[status.phase] or "Unknown", message = message}

  resource.customizations.health.vllmfleet.io_CUDAMigration: |
    local status = obj.status or {}
    if status.phase == nil or (status.observedGeneration or 0) < (obj.metadata.generation or 0) then
      return {status = "Progressing", message = "Waiting for the operator to see the spec."}
    end

    local conditions = {Ready = {}, ManifestsCurrent = {}}
    for _, condition in ipairs(status.conditions or {}) do
      conditions[condition.type] = condition
    end
    local message = status.phase .. ": " .. (status.message or "")

    -- It will pace nothing until its own manifest, or the other migration, has changed.
    local reason = conditions.Ready.reason
    if reason == "Overlap" or reason == "TooManyDeployments" then
      return {status = "Degraded", message = message}
    end

    if conditions.ManifestsCurrent.status == "False" then
      return {status = "Healthy", message = message .. " " .. (conditions.ManifestsCurrent.message or "")}
    end
    local awaitsGit = {
      NothingToMove = true,
      NeedsPool = true,
      NeedsGPUs = true,
      NeedsChange = true,
      PausedInSpec = true,
      Reverted = true,
    }
    if awaitsGit[reason or ""] or (obj.spec or {}).specChanges == "External" then
      return {status = "Healthy", message = message}
    end

    local health = {
      Completed = "Healthy",
      Progressing = "Progressing",
      Paused = "Suspended",
      Blocked = "Degraded",
      RolledBack = "Degraded",
    }
    return {status = health[status.phase] or "Unknown", message = message}
