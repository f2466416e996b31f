"""Spread jobs over pytest-xdist workers, in a session whose items they are."""

import contextlib
import json
import os
import pickle
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
import pytest

from pytest_rewardkit.batch import worker
from pytest_rewardkit.batch.jobs import Job, JobResult
from pytest_rewardkit.errors import ConfigError, GraderError, describe
from pytest_rewardkit.settings import Settings

LOCAL = "popen"
_MAX_CRASHES = 3  # of workers under one job
_ARGUMENTS = (
    *(f"--config-file={os.devnull}", "--noconftest", "--disable-plugin-autoload", "--capture=no"),
    *("--assert=plain", "--dist=load", "--maxschedchunk=1", "--max-worker-restart=0"),
    *(f"-p{name}" for name in ("xdist.plugin", worker.__name__)),
    *(f"-pno:{name}" for name in ("terminal", "cacheprovider", "logging", "faulthandler")),
)


@dataclass(eq=False)
class Spread:
    """xdist cannot replace a lost host, so any loss ends the session, and the rest gets another."""

    settings: Settings
    digest: str
    on_result: Callable[[JobResult], None]
    _crashes: Counter[str] = field(default_factory=Counter)
    _failure: BaseException | None = None

    def run(self, jobs: Sequence[Job], specs: Sequence[str]) -> None:
        self._pending = {job.id: job for job in jobs}
        self._environment = dict(os.environ)
        specs = [one for spec in specs for one in _multiplied(spec)]
        is_first = True
        while self._pending:
            self._jobs: list[Job] = list(self._pending.values())
            before = self._crashes.total()
            self._lost: set[str] = set()
            named = {f"worker{number}": spec for number, spec in enumerate(specs)}
            self._session(named)
            if self._unreached and is_first:
                raise ConfigError(f"cannot start --tx {named[self._unreached[0]]}: {self._failure}")
            is_first = False
            self._lost.update(self._unreached[:1])  # xdist did not try those after it
            specs = [spec for name, spec in named.items() if name not in self._lost]
            stalled = len(self._pending) == len(self._jobs) and before == self._crashes.total()
            if self._pending and (not specs or (stalled and not self._lost)):
                cause = f": {self._failure}" if self._failure else ""
                raise GraderError(f"no worker is left for {len(self._pending)} jobs{cause}")

    def _session(self, specs: dict[str, str]) -> None:
        folder = self.settings.shared_limits
        assert folder
        arguments = [*_ARGUMENTS, f"--rootdir={folder}"]
        for name, spec in specs.items():
            at_home = "" if _is_local(spec) or "//chdir=" in spec else f"//chdir={folder}"
            arguments.append(f"--tx={spec}//id={name}{at_home}")
        self._stop: BaseException | None = None
        self._unreached = list(specs)
        # A worker imports from its working directory, and ours may be a submission.
        with pytest.MonkeyPatch.context() as patch, contextlib.chdir(folder):
            for name in ("PYTEST_ADDOPTS", "PYTEST_PLUGINS"):
                patch.delenv(name, raising=False)
            pytest.main(arguments, plugins=[self])
        if self._stop:
            raise self._stop

    def pytest_xdist_setupnodes(self, config: pytest.Config) -> None:
        # Each host has its own pytest. A copy of ours would outlive its folder in a socket server.
        session: Any = config.pluginmanager.get_plugin("dsession")
        session.nodemanager.roots = []

    def pytest_configure_node(self, node: Any) -> None:
        self._unreached.pop(0)
        environment = self._environment if node.gateway.spec.popen else None
        # Each worker collects every job, and unpacks only its own: packed, they are small.
        run = self.settings, self.digest, list(map(pickle.dumps, self._jobs)), environment
        node.workerinput[worker.RUN] = pickle.dumps(run)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        for name, said in report.user_properties if report.when == "call" else ():
            if name == worker.REFUSAL:
                raise ConfigError(said)
            self._settle(msgspec.convert(json.loads(str(said)), JobResult))

    def _settle(self, result: JobResult) -> None:
        if self._pending.pop(result.id, None):
            try:
                self.on_result(result)
            except Exception as error:
                self._stop = error
                raise

    def pytest_testnodedown(self, node: Any, error: object) -> None:
        if error:
            self._failure = GraderError(f"{node.gateway.spec}: {str(error).strip()[-300:]}")
            if not node.gateway.spec.popen:
                self._lost.add(node.gateway.id)

    def pytest_handlecrashitem(self, crashitem: str) -> None:
        job = self._jobs[int(crashitem)]
        self._crashes[job.id] += 1
        if self._crashes[job.id] >= _MAX_CRASHES and job.id in self._pending:
            self._settle(JobResult.lost(job, f"{_MAX_CRASHES} workers died while grading it"))

    def pytest_internalerror(self, excinfo: pytest.ExceptionInfo[BaseException]) -> bool:
        self._failure = GraderError(describe(excinfo.value))
        if isinstance(excinfo.value, ConfigError):
            self._stop = excinfo.value
        return True

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        if excinfo.type is KeyboardInterrupt:
            self._stop = excinfo.value


def _is_local(spec: str) -> bool:
    return LOCAL in spec.split("//")


def _multiplied(spec: str) -> list[str]:
    """`4*ssh=host` is four workers, each of which may be lost alone."""
    count, star, rest = spec.partition("*")
    return [rest] * int(count) if star and count.isdigit() else [spec]
