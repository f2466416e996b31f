"""The warm parent: it has imported everything, has no thread, and forks once for each job.

It reads pickles on its input and answers on its output. It never loads a file of the tree.
"""

import contextlib
import gc
import os
import pickle
import signal
import socket
import sys
import traceback
from pathlib import Path

from pytest_rewardkit.batch.jobs import DEFAULT_LIMIT_SECONDS, Job, JobResult
from pytest_rewardkit.batch.view import Viewer
from pytest_rewardkit.batch.warming import warm_up
from pytest_rewardkit.batch.zygote import send, with_version
from pytest_rewardkit.errors import ConfigError, GraderError, describe
from pytest_rewardkit.judges.credentials import redact
from pytest_rewardkit.sandbox import linux, processes
from pytest_rewardkit.sandbox.files import locked
from pytest_rewardkit.sandbox.forks import Child
from pytest_rewardkit.sandbox.places import within
from pytest_rewardkit.sandbox.scratch import discard, run_folder
from pytest_rewardkit.session import engine
from pytest_rewardkit.session.launch import launch
from pytest_rewardkit.settings import Settings

_LOG = "test-stdout.txt"
_LOOPBACK = r"\blocalhost\b|\b127\.0\.0\.1\b|\b0\.0\.0\.0\b|\[::1\]"
_OTHER_GRADER = "the tree, or the version of pytest-rewardkit, is not that which the run began with"


class Parent:
    def __init__(self, settings: Settings, digest: str, pipes: list[int]) -> None:
        self._digest, self._pipes = digest, pipes
        self._limit = None if settings.deadline else DEFAULT_LIMIT_SECONDS
        layout = engine.scan_tree(settings)
        self._viewer = viewer = Viewer(settings, layout)
        # As in the launcher, a submission's modules must not stand in for pytest's or ours.
        from_variable = os.environ.get("PYTHONPATH", "").split(os.pathsep)
        self._held_path = [
            entry
            for entry in from_variable
            if not os.path.isabs(entry) or within(entry, settings.workspace)
            if entry
        ]
        held = set(map(os.path.abspath, self._held_path))
        sys.path[:] = [entry for entry in sys.path if entry not in held]
        assert settings.shared_limits
        turn = settings.shared_limits / f"ports-of-{socket.gethostname()}.lock"
        self._turn = turn if layout.mentions(_LOOPBACK) else None
        warm_up(viewer.settings, layout)

    def grade(self, job: Job) -> JobResult:
        try:
            discard(job.out)
            job.out.mkdir(parents=True)
            with (
                locked(self._turn) if self._turn else contextlib.nullcontext(),
                run_folder() as scratch,
                processes.contained(),
            ):
                return Child(lambda: self._in_child(job, scratch)).result(self._limit)
        except TimeoutError:
            return JobResult.lost(
                job, f"it ran past {self._limit} s. Set --timeout or --deadline to score it"
            )
        except Exception as error:  # whatever it was, the other jobs go on
            return JobResult.lost(job, describe(error))

    def _in_child(self, job: Job, scratch: Path) -> JobResult:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        for pipe in self._pipes:
            os.close(pipe)
        with open(job.out / _LOG, "ab") as log:
            for descriptor in (1, 2):
                os.dup2(log.fileno(), descriptor)
        settings = self._viewer.enter(job, scratch)
        held_path = list(map(os.path.abspath, self._held_path))
        script = job.script
        if entries := [str(self._viewer.locate(entry, settings)) for entry in script.python_path]:
            inherited = filter(None, [os.environ.get("PYTHONPATH")])
            os.environ["PYTHONPATH"] = os.pathsep.join([*entries, *inherited])
        if script.is_pytest:  # the launcher alone puts them last
            sys.path[:0] = [os.getcwd(), *entries] if script.as_module else entries
        else:
            held_path[:0] = entries
        result = launch(settings, job.arguments(settings.tests), held_path=held_path)
        if (tree := result.record.get("tree_digest")) and with_version(tree) != self._digest:
            raise GraderError(_OTHER_GRADER)
        rewards = result.outcome.rewards
        errors = [redact(error, result.secrets) for error in result.outcome.errors]
        return JobResult(job.id, "grader-error" if rewards is None else "scored", rewards, errors)


def _serve() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that a job is tidied away
    linux.signal_when_parent_dies(signal.SIGTERM)
    with open(os.dup(0), "rb") as questions, open(os.dup(1), "wb") as answers:
        for descriptor in (0, 1):
            os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
        settings, digest = pickle.load(questions)
        try:
            parent = Parent(settings, digest, [questions.fileno(), answers.fileno()])
        except (GraderError, OSError) as error:
            send(answers, ConfigError(describe(error)))
            return
        gc.freeze()
        send(answers, None)
        while True:
            send(answers, parent.grade(pickle.load(questions)))


if __name__ == "__main__":
    try:
        with contextlib.suppress(EOFError, BrokenPipeError):
            _serve()
    except Exception:
        traceback.print_exc()
        os._exit(1)
    finally:  # also if SIGTERM comes just after the end of the input
        os._exit(0)
