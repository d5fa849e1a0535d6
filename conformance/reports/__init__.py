"""One module for each form of a report. Names from a model stay text in all of them."""
