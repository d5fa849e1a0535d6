"""Arithmetic on arrays. Nothing here knows about graphs."""
