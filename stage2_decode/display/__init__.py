"""Tables in every format, for the terminal and the report."""
