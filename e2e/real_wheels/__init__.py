"""Checks the inspector against vLLM and PyTorch as they are released."""
