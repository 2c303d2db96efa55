"""Reads users' files."""
