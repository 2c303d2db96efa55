"""What scenarios, benchmarks and the demo share: they install the product in the lab and drive it."""
