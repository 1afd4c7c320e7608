"""Is a decoder's gain real? docs/audit.md gives the method."""
