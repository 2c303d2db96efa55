"""The operator process: gather facts, ask the pure packages, apply."""
