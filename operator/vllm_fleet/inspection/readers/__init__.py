"""Reads layers, folders and wheels into records. Nothing that it reads is imported, run or written out."""
