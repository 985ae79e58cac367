"""Turns a cache miss into a segment: traces the call, compiles the graph, and generates the epilogue.

The package isn't called `compile`, so that `tracer.compile(model)` stays an AttributeError.
"""
