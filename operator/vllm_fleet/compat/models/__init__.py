"""What a model and vLLM's settings ask of a GPU."""
