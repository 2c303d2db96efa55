"""vllm-fleet audit"""
