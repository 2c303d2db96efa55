"""What the admission webhook decides."""
