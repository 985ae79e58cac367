"""Cuts a graph into parts that are compiled on their own: at its repeats, and where autograd needs a node."""
