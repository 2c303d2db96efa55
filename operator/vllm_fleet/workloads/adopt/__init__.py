"""From a plain vLLM Deployment to a VLLMDeployment. Pure."""
