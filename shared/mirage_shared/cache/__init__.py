"""The cache format, as docs/cache.md describes it."""
