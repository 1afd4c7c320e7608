"""What the cache lacks, and writing it."""
