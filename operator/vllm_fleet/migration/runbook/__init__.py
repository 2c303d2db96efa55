"""The steps around a migration that are a person's to take."""
