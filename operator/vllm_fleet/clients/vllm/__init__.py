"""vLLM's HTTP API and metrics."""
