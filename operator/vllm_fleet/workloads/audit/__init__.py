"""Which running workloads are at risk."""
