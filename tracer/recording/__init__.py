"""What a trace produces: guards, a graph, shapes, a log of effects, and a log to undo them."""
