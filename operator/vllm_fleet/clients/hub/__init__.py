"""Reads what a model is from the Hugging Face hub."""
