"""Turns a cache miss into a segment: traces the call, compiles the graph, and generates the epilogue."""
