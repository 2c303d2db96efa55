"""Which pods get requests."""
