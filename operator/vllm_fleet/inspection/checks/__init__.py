"""What the files of an image or an environment say about its CUDA stack. Pure."""
