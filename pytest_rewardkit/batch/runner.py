"""Run jobs, each in its own view and process, here or on xdist workers."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from pytest_rewardkit.batch.jobs import Job, JobResult
from pytest_rewardkit.batch.zygote import Zygote, with_version
from pytest_rewardkit.errors import ConfigError
from pytest_rewardkit.sandbox.places import within
from pytest_rewardkit.sandbox.scratch import discard
from pytest_rewardkit.settings import DEFAULT_TESTS, Settings
from pytest_rewardkit.tree.layout import Layout, scan

_LIMITS = ".rewardkit-limits-"


def run_jobs(
    settings: Settings,
    jobs: Sequence[Job],
    *,
    workers: int = 1,
    tx: Sequence[str] = (),
    on_result: Callable[[JobResult], None],
) -> None:
    """`on_result` is called once for each job, in this process, as they end.

    `settings.workspace` is where each workspace appears. With `tx`, `workers` adds local ones
    only if it is above 1. Raises GraderError if the run cannot begin, or go on.
    """
    from tqdm import tqdm

    if not jobs:
        return
    jobs = [replace(job, out=job.out.resolve()) for job in jobs]
    check_places(settings, jobs)
    digest, workers = with_version(tree_of(settings).digest), workers or _cores()
    if settings.cache:
        settings.cache.mkdir(parents=True, exist_ok=True)
    bar = tqdm(total=len(jobs), unit="submission", disable=None, file=sys.stderr, leave=False)
    with bar, _with_shared_limits(replace(settings, out=None, html=None), jobs) as settings:

        def settle(result: JobResult) -> None:
            on_result(result)
            bar.update()

        if tx or min(workers, len(jobs)) > 1:
            from pytest_rewardkit.batch.spreading import LOCAL, Spread

            local = [LOCAL] * min(workers, len(jobs)) if workers > 1 else []
            Spread(settings, digest, settle).run(jobs, [*local, *tx])
        else:
            with contextlib.closing(Zygote(settings, digest, os.environ)) as zygote:
                for job in jobs:
                    settle(zygote.grade(job))


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def tree_of(settings: Settings) -> Layout:
    return scan(settings.tests, [settings.cache])


def check_places(settings: Settings, jobs: Sequence[Job]) -> None:
    """Outputs replace what was there, and the tree must hold nothing but the grader."""
    tree, workspace = settings.tests.resolve(), settings.workspace
    if any(within(workspace, top) or within(top, workspace) for top in (DEFAULT_TESTS, "/logs")):
        raise ConfigError(f"--workspace {workspace}: choose a path apart from /tests and /logs")
    saved = {job.submission.folder for job in jobs}
    if inside := next((folder for folder in saved if within(folder, tree)), None):
        raise ConfigError(f"{inside} is inside the tests tree; keep submissions outside it")
    kept = {tree, *saved}
    above = {parent for folder in kept for parent in folder.parents}
    for job in jobs:
        out = job.out.resolve()
        if out in above or not kept.isdisjoint((out, *out.parents)):
            raise ConfigError(
                f"{out} overlaps the tests tree or a submission; choose another --out"
            )


@contextlib.contextmanager
def _with_shared_limits(settings: Settings, jobs: Sequence[Job]) -> Iterator[Settings]:
    """The folder is beside the outputs, which other hosts can reach too."""
    if settings.shared_limits:
        settings.shared_limits.mkdir(parents=True, exist_ok=True)
        yield settings
        return
    beside = Path(os.path.commonpath([job.out.parent for job in jobs]))
    beside.mkdir(parents=True, exist_ok=True)
    for stale in beside.glob(f"{_LIMITS}*"):  # of a run that was killed
        discard(stale)
    with tempfile.TemporaryDirectory(
        prefix=_LIMITS, dir=beside, ignore_cleanup_errors=True
    ) as folder:
        yield replace(settings, shared_limits=Path(folder))
