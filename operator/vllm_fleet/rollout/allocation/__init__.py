"""How many replicas each revision gets."""
