"""From options to a list of runs, before any cache is opened."""
