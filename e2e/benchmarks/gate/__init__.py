"""`make bench-gate`: what the gate adds to the creation of a GPU pod."""
