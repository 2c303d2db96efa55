"""vllm-fleet status"""
