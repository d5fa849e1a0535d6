"""Turns graphs into plans, and runs them."""
