"""The things that can run a model. They know nothing of how their results are compared."""
