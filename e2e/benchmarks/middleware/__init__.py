"""What the middleware adds to the API server's CPU time for each streamed token."""
