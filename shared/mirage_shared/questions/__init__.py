"""Question files, and the names that stand for them."""
