"""What builds a trace while the interpreter runs: guards, the graph, symbolic sizes and side effects."""
