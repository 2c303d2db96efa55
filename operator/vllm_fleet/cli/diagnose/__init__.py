"""vllm-fleet diagnose"""
