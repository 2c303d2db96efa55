"""vllm-fleet check"""
