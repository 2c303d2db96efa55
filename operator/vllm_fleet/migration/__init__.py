"""Moving a fleet: the plan, the waves and rollback. Pure."""
