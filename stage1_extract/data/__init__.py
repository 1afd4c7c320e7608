"""Questions and images, made ready."""
