"""Scores a table of rows with a model, in bounded memory, in this process or on Ray."""
