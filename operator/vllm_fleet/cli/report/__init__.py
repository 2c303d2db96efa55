"""vllm-fleet report"""
