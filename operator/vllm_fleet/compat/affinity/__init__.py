"""The verdict as node affinity, which the scheduler enforces."""
