"""The servers that we talk to: Kubernetes, registries, the model hub and vLLM."""
