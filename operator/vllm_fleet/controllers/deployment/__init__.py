"""Reconciles VLLMDeployments."""
