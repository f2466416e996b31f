"""Import a grader once, and run its command line in a fork for each job.

    python forked_runs.py peer|launcher JOBS.json

It runs on the peer's Python too, so it imports nothing of ours by default.
"""

import json
import os
import runpy
import sys
from pathlib import Path


def peer(arguments):
    sys.argv[1:] = arguments
    runpy.run_module("rewardkit", run_name="__main__")


def launcher(arguments):
    from pytest_rewardkit.cli import main

    main(arguments)


def warm(grader, jobs):
    if grader == "peer":
        import rewardkit  # noqa: F401
    else:
        import pytest_rewardkit.session.engine  # noqa: F401
    if any(job.get("judged") for job in jobs):
        import litellm  # noqa: F401
        import openai.resources  # noqa: F401
        import openpyxl  # noqa: F401


if __name__ == "__main__":
    grader, jobs = sys.argv[1], json.loads(Path(sys.argv[2]).read_text())
    warm(grader, jobs)
    for job in jobs:
        if pid := os.fork():
            os.waitpid(pid, 0)
            continue
        os.chdir(job["cwd"])
        log = os.open(job["log"], os.O_WRONLY | os.O_CREAT)
        os.dup2(log, 1)
        os.dup2(log, 2)
        try:
            {"peer": peer, "launcher": launcher}[grader](job["arguments"])
        except BaseException:
            sys.excepthook(*sys.exc_info())
        sys.stdout.flush()
        os._exit(0)
