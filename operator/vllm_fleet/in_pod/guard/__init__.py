"""Closes vLLM's port behind a proxy. Only pods that declare another port carry this."""
