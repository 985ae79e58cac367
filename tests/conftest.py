import logging
import sys

import pytest

# pytest gives this logger a handler, and torch would then write out every graph and symbol for it, which is slow.
logging.getLogger("torch.__trace").addHandler = lambda handler: None

pytest.register_assert_rewrite("differential")


@pytest.fixture(autouse=True)
def fresh_tracer(request, monkeypatch, tmp_path_factory):
    """No test sees the segments of another, in memory or on disk, and none touches the user's cache."""
    monkeypatch.setenv("TRACER_CACHE_DIR", str(tmp_path_factory.mktemp("cache") / "tracer"))
    if sys.gettrace() is not None or "coverage" in sys.modules or request.node.get_closest_marker("hypothesis"):
        # Under such a tool traced code runs as plain Python, but here the tracer is what is being watched.
        # Hypothesis becomes one when it explains a failure.
        monkeypatch.setattr("tracer.cpython.tools.line_watcher", lambda: None)
    if (torch := sys.modules.get("torch")) is not None:
        torch.distributions.Distribution.set_default_validate_args(True)  # `torch.compile` turns it off for good.
    yield
    if torch is not None and not torch.is_grad_enabled():
        torch.set_grad_enabled(True)
        pytest.fail("the test has left grad mode off")
    if "tracer.api" in sys.modules:
        sys.modules["tracer.api"].reset()
