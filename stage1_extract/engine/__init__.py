"""Jobs in, logits out."""
