"""What an image was built for."""
