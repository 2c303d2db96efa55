"""What is known of a node's GPUs and driver, and from where."""
