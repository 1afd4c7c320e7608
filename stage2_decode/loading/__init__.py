"""Reading a cache into arrays."""
