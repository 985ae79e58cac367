"""`background=True`: a worker process compiles, while calls run their graphs uncompiled.

The worker only fills the disk cache's store of graphs. Until it has, a segment runs its graph on eager's kernels, under
a guard that fails once the worker is done. The call that then misses is traced again, and finds the compiled graphs.
Whatever the worker can't do, that call compiles in the usual way.
"""
