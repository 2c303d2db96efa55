"""Reconciles CUDAMigrations."""
