"""Checks compiled code against the graph that it was compiled from: once by default, and more under `verify=True`."""
