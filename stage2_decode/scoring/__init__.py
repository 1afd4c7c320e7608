"""From probabilities to results."""
