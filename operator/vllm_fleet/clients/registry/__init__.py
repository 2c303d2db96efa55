"""OCI registries: from an image reference to its digest and per-platform configs."""
