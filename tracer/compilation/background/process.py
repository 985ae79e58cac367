"""Starts the worker process, follows its answers, and sees that it never outlives this process."""

from __future__ import annotations

import atexit
import contextlib
import os
import signal
import subprocess
import sys
import threading
from multiprocessing.connection import Pipe


class Worker:
    """A process that carries out orders in turn. It is ended as soon as it is seen to have none left."""

    def __init__(self) -> None:
        self._connection, theirs = Pipe()
        self._lock, self._placed, self._answered = threading.RLock(), 0, 0
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.worker", str(theirs.fileno())],
                env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C is for the program, which may well catch it and go on.
            )
        _workers.add(self)

    def place(self, order: bytes) -> int | None:
        """Sends an order, and gives its number. Gives None if the worker has ended."""
        with self._lock:
            if self._placed and not self.is_busy_with(self._placed):
                return None
            try:
                self._connection.send_bytes(order)
            except BaseException:  # Half a message would garble the next.
                self.end()
                raise
            self._placed += 1
            return self._placed

    def is_busy_with(self, number: int) -> bool:
        """Whether the order is still to be answered. A worker that has died is busy with nothing."""
        with self._lock:
            is_busy = False
            try:
                with contextlib.suppress(EOFError, OSError):
                    while self._answered < self._placed and self._connection.poll():
                        self._connection.recv_bytes()
                        self._answered += 1
                    is_busy = self._answered < self._placed
            finally:  # Ctrl-C ends it too, since an answer may have been lost.
                if not is_busy:
                    self.end()
            return is_busy and self._answered < number

    def end(self) -> None:
        """Ends the worker and its C++ compiler. That removes its half-written files on SIGTERM, but not on SIGKILL."""
        self.let_go()
        if self.process.returncode is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGTERM)
        self.process.wait()

    def let_go(self) -> None:
        self._connection.close()
        _workers.discard(self)


_workers: set[Worker] = set()
"""The worker that is running, if one is."""


def place_order(order: bytes) -> tuple[Worker, int]:
    """Hands an order to the worker, which is started if need be. Raises OSError if that fails."""
    for worker in list(_workers):
        if number := worker.place(order):
            return worker, number
    worker = Worker()
    return worker, worker.place(order) or 0


@atexit.register
def end_workers() -> None:
    for worker in list(_workers):
        worker.end()


def _disown_workers() -> None:
    """Leaves the worker to the parent of a fork. It notices the parent's end only if no child holds the connection."""
    for worker in list(_workers):
        worker.let_go()
        worker._lock = threading.RLock()
        worker.process.returncode = 0


os.register_at_fork(after_in_child=_disown_workers)
