"""vllm-fleet inventory"""
