"""The clusters, registries and hubs that commands read."""
