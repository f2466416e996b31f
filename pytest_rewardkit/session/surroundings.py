"""Let graded code behave inside pytest as it does in a process of its own."""

import contextlib
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator
from io import FileIO


def protect_streams() -> None:
    """Programs wrap and reconfigure the standard streams, which would break pytest's capture."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(raw := getattr(stream, "buffer", None), FileIO):
            vars(raw)["close"] = lambda: None
            vars(stream)["detach"] = lambda raw=raw: raw
    if sys.stdin and not hasattr(sys.stdin, "reconfigure"):
        vars(sys.stdin)["reconfigure"] = lambda **_: None


def restore_exit_codes() -> None:
    """If earlier code has ignored SIGCHLD, every command seems to exit with 0."""
    in_main = threading.current_thread() is threading.main_thread()
    if in_main and signal.getsignal(signal.SIGCHLD) == signal.SIG_IGN:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)


@contextlib.contextmanager
def without_log_capture() -> Iterator[None]:
    """pytest's handlers turn `basicConfig` off, and raise on a bad format. A test expects that."""
    root = logging.getLogger()
    hidden = [
        handler
        for handler in root.handlers
        if type(handler).__name__ in ("LogCaptureHandler", "_LiveLoggingNullHandler")
        or getattr(handler, "baseFilename", None) == os.devnull
    ]
    root.handlers = [handler for handler in root.handlers if handler not in hidden]
    try:
        yield
    finally:
        root.handlers += hidden
