"""Models of NumPy.

A call goes one of three ways. If its operands are known before the graph runs, NumPy itself makes it (`in_prologue`).
Work on data becomes torch operators (`in_graph`, `equivalents`). Any other call is a graph break.
"""
