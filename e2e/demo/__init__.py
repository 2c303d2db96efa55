"""`make demo`: placement on a mixed fleet, the gate, a CUDA migration under load, and a rollback."""
