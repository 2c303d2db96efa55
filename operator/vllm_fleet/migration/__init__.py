"""Moving a fleet: the plan, the waves and the way back. Pure."""
