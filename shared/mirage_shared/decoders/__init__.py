"""Decoders: what they are handed, how they register, and the built-in ones."""
