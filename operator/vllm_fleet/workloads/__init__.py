"""GPU workloads that are not ours: how they fit the nodes, and how to gate, audit or adopt them. Pure."""
