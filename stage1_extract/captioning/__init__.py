"""`extract captions`: generation with the decoders and conditions that answer yes and no."""
