"""Models of torch: operators become nodes of the graph, and settings become guards."""
