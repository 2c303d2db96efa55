"""Times `check --deep` on a large image of real wheels, beside `crane export`."""
