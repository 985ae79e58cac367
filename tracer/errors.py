"""The errors and the warning that users can catch."""


class TracerError(Exception):
    """The base of all errors that the tracer raises on its own account."""


class GraphBreakError(TracerError):
    """Under `fullgraph=True`, the program needs more than one graph."""


class BackendError(TracerError):
    """Under `fullgraph=True`, the backend failed to compile a graph."""


class RecompileError(TracerError, RuntimeError):
    """Code needs compiling under the stance "fail_on_recompile". Torch raises a RuntimeError there."""


class VerificationError(TracerError):
    """Under `verify=True`, a compiled graph gave another result than the graph that it was compiled from."""


class TracerWarning(UserWarning):
    """Code runs more slowly than it should, but with the right result."""
