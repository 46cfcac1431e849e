"""Ends the calls of daemon threads before the interpreter exits.

Python would kill such a thread inside the native code, which can crash the process.
"""

import atexit
import contextlib
import os
import threading
import time
from collections.abc import Iterator

# A call that waits for an array's slicing may never end.
PATIENCE_SECONDS = 10
calls: set[object] = set()
exiting_thread: int | None = None
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=calls.clear)


def check() -> None:
    """The native code calls this several times a second."""
    if exiting_thread not in (None, threading.get_ident()):
        raise SystemExit


@contextlib.contextmanager
def awaited() -> Iterator[None]:
    calls.add(call := object())
    try:
        check()
        yield
    finally:
        calls.discard(call)


@atexit.register
def end_calls() -> None:
    global exiting_thread
    exiting_thread, deadline = threading.get_ident(), time.monotonic() + PATIENCE_SECONDS
    while calls and time.monotonic() < deadline:
        time.sleep(0.01)
