"""`extract verify`: the cache against the model's own `generate`."""
