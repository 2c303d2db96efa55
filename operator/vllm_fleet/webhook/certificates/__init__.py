"""The webhook's TLS certificate: mounted by someone else, or kept by the replicas themselves."""
