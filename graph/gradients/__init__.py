"""Reverse-mode differentiation, from a graph to a graph. `transform` is the entry; `rules` holds the table."""
