"""vllm-fleet plan"""
