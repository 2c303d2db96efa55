"""The verdict for GPU workloads that are not ours: what the gate and `audit` decide. Pure."""
