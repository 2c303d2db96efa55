"""The Kubernetes API: the official client, caches and the work queue."""
