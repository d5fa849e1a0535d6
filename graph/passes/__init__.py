"""Graph-to-graph passes that the executor and the exporter share."""
