"""Run a command in bounded time and memory."""

import contextlib
import os
import selectors
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Literal

_STDERR_TAIL = 1 << 16
_POLL_SECONDS = 0.02
_LATE_OUTPUT_SECONDS = 0.5


@dataclass
class Completed:
    returncode: int
    stdout: bytes
    stderr: bytes
    stopped: Literal["time", "output"] | None  # the limit at which it was killed


def run(
    argv: Sequence[str],
    *,
    cwd: str | Path | None,
    env: Mapping[str, str],
    timeout: float | None,
    max_output: int | None,
    stdin: bytes = b"",
    whole_stderr: bool = False,
    drain: bool = True,
    before_exec: Callable[[], None] | None = None,
) -> Completed:
    """Return when the command itself ends; what it put in the background goes on.

    With no `max_output`, stdout is thrown away. Only the end of stderr is kept, unless
    `whole_stderr` puts it under `max_output` too. `drain` keeps reading the background.
    """
    with tempfile.TemporaryFile() if stdin else open(os.devnull, "rb") as source:
        if stdin:
            source.write(stdin)
            source.seek(0)
        process = subprocess.Popen(
            argv,
            cwd=cwd,
            env=env,
            stdin=source,
            stdout=subprocess.DEVNULL if max_output is None else subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
            preexec_fn=before_exec,
        )
    stdout, stderr = bytearray(), bytearray()
    stopped: Literal["time", "output"] | None = None
    last = 0.0
    deadline = time.monotonic() + (timeout or float("inf"))
    with selectors.DefaultSelector() as selector:
        for pipe, buffer in ((process.stdout, stdout), (process.stderr, stderr)):
            if pipe:
                selector.register(pipe, selectors.EVENT_READ, buffer)
        try:
            while not stopped:
                ended = process.poll() is not None
                if selector.get_map():
                    _read_ready(selector)
                elif not ended:
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        process.wait(_POLL_SECONDS)
                if not whole_stderr:
                    del stderr[:-_STDERR_TAIL]
                if (
                    max_output is not None
                    and max(len(stdout), len(stderr) * whole_stderr) > max_output
                ):
                    stopped = "output"
                elif ended:
                    # A `tee` or the like may still be passing the output on.
                    last = last or time.monotonic() + _LATE_OUTPUT_SECONDS
                    is_late = drain and process.stdout and not process.stdout.closed
                    if not is_late or time.monotonic() > last:
                        break
                elif time.monotonic() > deadline:
                    stopped = "time"
        finally:
            if stopped or process.returncode is None:
                with contextlib.suppress(OSError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
            for key in list(selector.get_map().values()):
                _let_go(key.fileobj, drain=drain and not stopped)  # type: ignore[arg-type]
    return Completed(process.returncode, bytes(stdout), bytes(stderr), stopped)


def _read_ready(selector: selectors.BaseSelector) -> None:
    for key, _ in selector.select(_POLL_SECONDS):
        if chunk := os.read(key.fd, 1 << 20):
            key.data.extend(chunk)
        else:
            selector.unregister(key.fileobj)
            key.fileobj.close()  # type: ignore[union-attr]


def _let_go(pipe: IO[bytes], *, drain: bool) -> None:
    """Close our end. A server that still logs to it gets a reader, or SIGPIPE would end it."""
    with pipe:
        os.set_blocking(pipe.fileno(), False)
        try:
            if not drain or not os.read(pipe.fileno(), 1):
                return
        except BlockingIOError:
            pass
        os.set_blocking(pipe.fileno(), True)
        subprocess.run(
            ["/bin/sh", "-c", "exec 3<&0; cat <&3 >/dev/null 2>&1 &"],
            stdin=pipe,
            cwd="/",
            env={"PATH": os.defpath},
            check=False,
        )
