"""vllm-fleet adopt"""
