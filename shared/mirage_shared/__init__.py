"""What both stages must agree on. Internal: nothing here is a promised interface."""
