"""Finds out what an image or an environment really holds."""
