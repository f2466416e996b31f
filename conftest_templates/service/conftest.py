"""Start the submission's server, then check it over HTTP."""

import contextlib
import os
import socket
import subprocess
import time

import pytest

START_SECONDS = 20

# The server reads $PORT. Under -n each worker starts its own, so each takes a free port.
with socket.create_server(("127.0.0.1", 0)) as free:
    PORT = os.environ["PORT"] = str(free.getsockname()[1])


@pytest.fixture(scope="session", autouse=True)
def server(workspace, tmp_path_factory):
    log = tmp_path_factory.mktemp("server") / "log"
    with log.open("wb") as output:
        process = subprocess.Popen(["python3", "server.py"], cwd=workspace, stderr=output)
    give_up = time.monotonic() + START_SECONDS
    while True:
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", PORT), 1):
            break
        if process.poll() is not None or time.monotonic() > give_up:
            # Every check scores 0, with this as its reason.
            pytest.fail(f"the server never listened:\n{log.read_text(errors='replace')[-1000:]}")
        time.sleep(0.05)
    yield
    process.kill()  # whatever else it started is ended before the reward is written
    process.wait()
