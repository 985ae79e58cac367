"""Models of NumPy. Importing a module registers its models.

A call goes one of three ways. If its operands are known before the graph runs, NumPy itself makes it in the prologue
(`ahead`). Work on data becomes torch operators (`in_graph`, `equivalents`). Any other is a graph break.
"""

import sys

# Torch imports NumPy wherever it is installed. Before version 2, its promotion depends on values, and so every call
# is left to be a graph break.
if int(getattr(sys.modules.get("numpy"), "__version__", "0").partition(".")[0]) >= 2:
    from tracer.semantics.arrays import attributes, calls, conversions

    __all__ = ["attributes", "calls", "conversions"]
