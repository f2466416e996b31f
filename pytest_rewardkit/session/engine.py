"""The one way to grade: pytest, the launcher, the Python API and regrade all end up here."""

import contextlib
import json
import os
import sys
import threading
import time
import traceback
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import pytest

import pytest_rewardkit
from pytest_rewardkit import aliases
from pytest_rewardkit.errors import GraderError, describe
from pytest_rewardkit.judges import credentials, usage
from pytest_rewardkit.options import NESTED_VARIABLE
from pytest_rewardkit.report import outputs
from pytest_rewardkit.report.details import details
from pytest_rewardkit.report.outcome import Outcome
from pytest_rewardkit.report.summary import summary
from pytest_rewardkit.sandbox import modes, places, processes
from pytest_rewardkit.sandbox.places import Places, StrPath
from pytest_rewardkit.sandbox.scratch import run_folder
from pytest_rewardkit.session.grading import Grading
from pytest_rewardkit.session.journal import Failed, Journal
from pytest_rewardkit.session.run import Run
from pytest_rewardkit.session.supervisor import Supervisor
from pytest_rewardkit.settings import Settings
from pytest_rewardkit.startup import use_bytecode
from pytest_rewardkit.tree.layout import Layout, scan

_ONLY_LOOK = {
    *("--co", "--collect-only", "--collectonly", "--fixtures", "--funcargs", "--fixtures-per-test"),
    *("--setup-only", "--setuponly", "--setup-plan", "--setupplan", "--markers", "--cache-show"),
}
_RERUN = {
    "--lf",
    "--last-failed",
    "--sw",
    "--stepwise",
    "--sw-skip",
    "--stepwise-skip",
    "--sw-reset",
    "--stepwise-reset",
}
_DEBUG = {"--pdb", "--trace"}


@dataclass
class Request:
    """One session. `arguments` are pytest's."""

    settings: Settings
    arguments: Sequence[str]
    supervised: bool = True
    grades: bool = True  # False for --collect-only and its like
    plugins: Sequence[object] = ()
    layout: Layout | None = None
    held_variables: dict[str, str | None] = field(default_factory=dict)
    held_path: list[str] = field(default_factory=list)
    started: float = field(default_factory=time.monotonic)

    @classmethod
    def of(
        cls, settings: Settings, arguments: Sequence[str], more: Sequence[str] = ()
    ) -> "Request":
        """`more` has options that pytest will find by itself."""
        flags = {word.partition("=")[0] for word in (*arguments, *more)}
        grades = not flags & _ONLY_LOOK
        if settings.out and (not grades or flags & _RERUN):
            if grades:
                outputs.clear(settings.out)
                print("A rerun of earlier failures is for debugging, and publishes no reward.")
            settings = msgspec.structs.replace(settings, out=None)
        debugging = flags & _DEBUG or "pydevd" in sys.modules
        return cls(settings, arguments, supervised=grades and not debugging, grades=grades)


@dataclass
class Result:
    outcome: Outcome
    exit_code: int
    details: dict[str, Any]
    record: dict[str, Any]  # reward-run.json
    secrets: list[str] = field(default_factory=list)


def scan_tree(settings: Settings) -> Layout:
    own_files = outputs.files_beside(settings.out) if settings.out else []
    return scan(settings.tests, [settings.workspace, settings.cache, settings.html, *own_files])


def grade(request: Request) -> Result:
    """Run the session, and publish what came of it."""
    settings = request.settings
    aliases.install()
    use_bytecode()
    try:
        if settings.out:
            outputs.clear(settings.out)
        if settings.html and request.grades:
            settings.html.unlink(missing_ok=True)
        layout = request.layout or scan_tree(settings)
    except (GraderError, OSError) as error:
        return refuse(str(error), settings.out, settings.html)
    with (
        _environment(_variables(settings)),
        run_folder() as scratch,
        contextlib.closing(Journal(scratch)) as journal,
    ):
        try:
            return _grade_with(request, _prepare(request, layout, scratch), journal)
        except Exception as error:  # a planted reward must not outlive a fault of ours
            traceback.print_exc()
            return refuse(f"internal error: {describe(error)}", settings.out, settings.html)


def _grade_with(request: Request, run: Run, journal: Journal) -> Result:
    supervisor = Supervisor(run, journal)
    supervised = request.supervised and threading.current_thread() is threading.main_thread()

    def session(restarted: bool) -> int:
        arguments = [*request.arguments, *(["--no-header"] if restarted else [])]
        run.return_to(run.directory)
        run.scratch.mkdir(mode=0o700, parents=True, exist_ok=True)
        grading = Grading(run, supervised=supervised, grades=request.grades)
        try:
            return int(pytest.main(arguments, plugins=[*request.plugins, grading]))
        except BrokenPipeError:  # `| head`; the journal tells how far it got
            return 1
        except (Exception, SystemExit) as error:
            if not grading.hook_raised(error):
                raise
            return 1

    with supervisor.handling_signals() if supervised else contextlib.nullcontext():
        with processes.contained(), places.using(run.places):
            code = supervisor.supervise(session) if supervised else session(False)
        modes.restore_unused()
        ledger = journal.read()
        if not (ledger.finished or ledger.crashes or ledger.failures) and (request.grades or code):
            journal.write(Failed(f"pytest ended with code {code} before it had graded; see above"))
        if not request.grades:
            failed = journal.read().failures or (ledger.collected and ledger.collected.errors)
            return Result(Outcome(), 2 if failed else code, {}, {})
        outcome = run.outcome(journal.read())
        if not (ledger.finished and ledger.finished.summarized) or ledger.failures:
            show(outcome, run.secrets)
        return _publish(outcome, run.settings, _record(run, outcome), run.secrets)


def refuse(cause: str, out: StrPath | None, page: StrPath | None = None) -> Result:
    """End a run that cannot begin."""
    outcome = Outcome(errors=[cause])
    show(outcome, [])
    out, page = (Path(path).absolute() if path else None for path in (out, page))
    record = {"grader_errors": [cause], "published": False}
    return _publish(outcome, Settings(out=out, html=page), record, [])


def show(outcome: Outcome, secrets: list[str]) -> None:
    text = "\n".join(line.text for line in summary(outcome))
    encoding = sys.stdout.encoding or "utf-8"
    print(
        credentials.redact(f"\n{text}", secrets).encode(encoding, "replace").decode(encoding),
        flush=True,
    )


def _publish(
    outcome: Outcome, settings: Settings, record: dict[str, Any], secrets: list[str]
) -> Result:
    shown = details(outcome)
    try:
        write_outputs(settings.out, settings.html, outcome.rewards, shown, record, secrets)
    except GraderError as error:
        if str(error) not in outcome.errors:
            print(f"grader error: {error}", file=sys.stderr)
            outcome.errors.append(str(error))
        outcome.rewards = None
    return Result(outcome, outcome.exit_code, shown, record, secrets)


def write_outputs(
    out: Path | None,
    page: Path | None,
    rewards: dict[str, float] | None,
    shown: dict[str, Any],
    record: dict[str, Any],
    secrets: list[str],
) -> None:
    if page:
        from pytest_rewardkit.report import html

        try:
            html.write_run(page, *json.loads(outputs.as_json([shown, record], secrets)))
        except Exception as error:  # a report is not worth a reward
            print(f"cannot write {page}: {error}", file=sys.stderr)
    if out:
        outputs.publish(out, rewards, shown, record, secrets)


def _prepare(request: Request, layout: Layout, scratch: Path) -> Run:
    settings = request.settings
    tables = [table.get("judge") for table in layout.judge_files.values()]
    judges = [str(table.get("judge", "")) for table in tables if isinstance(table, dict)]
    judges += [settings.judge] if settings.judge else []
    # Without a judge, a provider's key is there for the task's own commands.
    has_judge = layout.judge_files or layout.mentions(r"def \w+\([^)]*\bjudge\b")
    here = Places(
        workspace=settings.workspace,
        tree=layout.root,
        trajectory=settings.trajectory,
        logs=settings.out.parent if settings.out else settings.logs,
        scratch=scratch,
        stamps=layout.stamps,
        hidden_variables=frozenset(
            [*settings.judge_env, *(credentials.variables(judges) if has_judge else ())]
        ),
        had_workspace=settings.workspace.is_dir(),
    )
    secrets = credentials.secrets(judges, settings.judge_env)
    return Run(
        settings,
        layout,
        here,
        scratch,
        secrets,
        request.started,
        held_variables=request.held_variables,
        held_path=request.held_path,
    )


def _record(run: Run, outcome: Outcome) -> dict[str, Any]:
    layout = run.layout
    return {
        "versions": {
            "pytest-rewardkit": pytest_rewardkit.__version__,
            "pytest": pytest.__version__,
            "python": sys.version.split()[0],
        },
        "published": outcome.rewards is not None,
        "rewards": outcome.rewards,
        "tree_digest": layout.digest,
        "rubric_digests": _rubric_digests(layout),
        "selection": {
            "selected": outcome.selected,
            "collected": outcome.collected,
            "files_left_out": outcome.files_left_out,
        },
        "grader_errors": outcome.errors,
        "warnings": outcome.warnings,
        "usage": usage.total(judge.get("usage", {}) for judge in outcome.judges.values()),
        "duration": round(time.monotonic() - run.started, 3),
    }


def _rubric_digests(layout: Layout) -> dict[str, str]:
    if not layout.judge_files:
        return {}
    from pytest_rewardkit.tree.digests import rubric_digest

    return {file: rubric_digest(layout, file) for file in layout.judge_files}


def _variables(settings: Settings) -> dict[str, str]:
    variables = {**settings.judge_env, NESTED_VARIABLE: "1"}
    if logs := {**os.environ, **variables}.get("REWARDKIT_LOG_DIR"):
        variables["REWARDKIT_LOG_DIR"] = os.path.abspath(logs)  # judges run in other directories
    return variables


@contextlib.contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)
