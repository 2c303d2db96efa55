"""vllm-fleet history"""
