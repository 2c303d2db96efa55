"""The operator with thousands of nodes and deployments, beside plain Deployments and kubectl."""
