"""vllm-fleet inspect"""
