"""What the cluster holds, as decisions see it: pods, their GPUs and what is free. Pure."""
