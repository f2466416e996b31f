"""A worker's handle on its warm parent, the process that `forking` describes."""

import contextlib
import pickle
import subprocess
import sys
from collections.abc import Mapping
from typing import IO, Any

import pytest_rewardkit
from pytest_rewardkit.batch.jobs import Job, JobResult
from pytest_rewardkit.errors import ConfigError
from pytest_rewardkit.sandbox.processes import how_it_ended
from pytest_rewardkit.settings import Settings


def with_version(tree_digest: str) -> str:
    """What must be the same on each host, from the first job to the last."""
    return f"{pytest_rewardkit.__version__}:{tree_digest}"


def send(pipe: IO[bytes], message: object) -> None:
    pickle.dump(message, pipe)
    pipe.flush()


class Zygote:
    """It starts with the first job. `digest` is the run's tree's, `with_version`."""

    def __init__(self, settings: Settings, digest: str, environment: Mapping[str, str]) -> None:
        self._greeting, self._environment = (settings, digest), environment
        self._process: subprocess.Popen[bytes] | None = None

    def grade(self, job: Job) -> JobResult:
        """Raises ConfigError if this machine can grade no job at all."""
        try:
            if not self._process:
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-m", "pytest_rewardkit.batch.forking"],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    env=self._environment,
                    start_new_session=True,
                )
                self._ask(self._greeting)
            result: JobResult = self._ask(job)
        except (BrokenPipeError, EOFError, pickle.UnpicklingError):
            assert self._process
            ended = how_it_ended(self._process.wait())
            self.close()
            return JobResult.lost(job, f"the parent of its session {ended}")
        return result

    def _ask(self, message: object) -> Any:
        assert self._process and self._process.stdin and self._process.stdout
        send(self._process.stdin, message)
        if isinstance(answer := pickle.load(self._process.stdout), ConfigError):
            self.close()
            raise answer
        return answer

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            with contextlib.suppress(BrokenPipeError), process:
                process.terminate()
