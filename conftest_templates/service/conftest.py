"""Start the submission's server once, then check it over HTTP."""

import contextlib
import os
import socket
import subprocess
import time

import pytest

PORT = os.environ.setdefault("PORT", "8000")
START_SECONDS = 20


@pytest.fixture(scope="session", autouse=True)
def server(workspace):
    # Whatever it leaves running is ended before the reward is written.
    process = subprocess.Popen(["python3", "server.py"], cwd=workspace, stdin=subprocess.DEVNULL)
    give_up = time.monotonic() + START_SECONDS
    while process.poll() is None and time.monotonic() < give_up:
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", PORT), 1):
            break
        time.sleep(0.05)
    # If it never listens, the checks fail and say why.
    yield
    process.kill()
    process.wait()
