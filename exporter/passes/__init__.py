"""The passes that only an export needs."""
