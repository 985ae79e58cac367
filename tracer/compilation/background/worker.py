"""The worker's program. It answers each order once it has stored what it could, and ends with its parent."""

from __future__ import annotations

import contextlib
import os
import pickle
import queue
import signal
import sys
import threading
from multiprocessing.connection import Connection

_IDLE_SECONDS = 5
"""The parent ends an idle worker when it next looks, but it may never look again."""


def main() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # The parent may be ignoring it, or blocking it.
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})
    parent, orders = Connection(int(sys.argv[1])), queue.SimpleQueue[bytes]()
    # Orders are taken in from the start, so that the parent never waits to send one.
    threading.Thread(target=_listen, args=(parent, orders), daemon=True).start()
    try:
        order = orders.get()
        while True:
            with contextlib.suppress(Exception):  # The parent then compiles for itself, and reports what goes wrong.
                _carry_out(order)
            parent.send_bytes(b"done")
            order = orders.get(timeout=_IDLE_SECONDS)
    finally:
        _end()


def _end() -> None:
    os.killpg(os.getpid(), signal.SIGTERM)


def _listen(parent: Connection, orders: queue.SimpleQueue[bytes]) -> None:
    with contextlib.suppress(EOFError, OSError):
        while True:
            orders.put(parent.recv_bytes())
    _end()


def _carry_out(message: bytes) -> None:
    from tracer.backends.choice import compile_jobs
    from tracer.disk_cache import graphs, storage

    order = pickle.loads(message)
    if order.adopt():
        with storage.in_folder(order.folder):
            graphs.compile_and_store(order.missing, lambda jobs: compile_jobs(jobs, order.settings))


if __name__ == "__main__":
    main()
