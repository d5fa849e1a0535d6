"""Runs models on other engines and compares the results."""
