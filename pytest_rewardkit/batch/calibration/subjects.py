"""What can be labelled: a judge's criteria, the keys of reward.json, and checks."""

import contextlib
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from pytest_rewardkit.batch.calibration.names import Names, hint
from pytest_rewardkit.batch.calibration.rows import Row
from pytest_rewardkit.batch.calibration.scales import Scale
from pytest_rewardkit.batch.jobs import Job, JobResult
from pytest_rewardkit.batch.panels import agent_files
from pytest_rewardkit.batch.runner import run_jobs
from pytest_rewardkit.batch.script import Script
from pytest_rewardkit.batch.submissions import Submission
from pytest_rewardkit.errors import ConfigError
from pytest_rewardkit.judges.config import read_panel
from pytest_rewardkit.judges.models import Panel
from pytest_rewardkit.judges.prompt import PERTURBATIONS
from pytest_rewardkit.report import stored
from pytest_rewardkit.report.details import Detail
from pytest_rewardkit.sandbox import places
from pytest_rewardkit.settings import DEFAULT_OUT, Settings
from pytest_rewardkit.tree.layout import Layout

KEYS = DEFAULT_OUT.name  # stands for the file of a reward key
REORDERED = "order"


@dataclass(frozen=True, eq=False)
class Subject:
    file: str
    name: str
    scale: Scale
    description: str = ""
    panel: Panel | None = None
    perturbations: tuple[str, ...] = ()  # those that change what its judge is sent
    by_agent: bool = False  # `panel` cannot tell of one that the tree registers

    @property
    def identity(self) -> str:
        return f"{self.file}::{self.name}"

    @property
    def kind(self) -> str:
        if self.by_agent:
            return "agent"
        return self.panel.kind if self.panel else "reward" if self.file == KEYS else "check"


class _Known(Exception):
    """A session has shown every name that the tree has."""


class Catalogue:
    def __init__(self, settings: Settings, layout: Layout, script: Script, workspace: Path) -> None:
        self._settings, self._layout, self._script = settings, layout, script
        self._names: Names[Subject] = Names()
        self._others: Names[Subject] = Names()  # a judge's criterion has first claim on a name
        self._perturbations: dict[str, tuple[str, ...]] = {}
        self._seen: dict[str, Subject] = {}
        agents = agent_files(settings, layout)
        with places.using(places.Places(workspace=workspace, tree=layout.root)):
            for file, table in layout.judge_files.items():
                with contextlib.suppress(ConfigError):  # a session says so, unless it is ignored
                    self._add_judge(read_panel(file, table, settings), file in agents)

    def _add_judge(self, panel: Panel, by_agent: bool) -> None:
        self._perturbations[panel.file] = kinds = _perturbations(panel, by_agent)
        for name, criterion in panel.criteria.items():
            scale = Scale.of(criterion)
            subject = Subject(
                panel.file, name, scale, criterion.description, panel, kinds, by_agent
            )
            self._names.add(subject, subject.identity, [name, *filter(None, [criterion.id])])

    def resolve(self, rows: Sequence[tuple[Row, Submission]]) -> list[Subject]:
        """The subject of each row. Before anything is paid for, every name is known."""
        unknown = {
            submission.name: submission
            for row, submission in rows
            if not self._names.find(row.criterion, row.where)
        }
        if unknown:
            self._probe(unknown.values())
        return [self._find(row) for row, _ in rows]

    def _find(self, row: Row) -> Subject:
        for names in (self._names, self._others):
            if subject := names.find(row.criterion, row.where):
                return subject
        valid = {name for name in (*self._names, *self._others) if "::" not in name}
        raise ConfigError(
            f"{row.where}: the tree has no criterion or reward key {row.criterion!r}. "
            f"{hint(row.criterion, valid)}"
        )

    def _probe(self, submissions: Iterable[Submission]) -> None:
        """Only a session knows the keys and the checks. Replaying, it calls no judge."""
        errors: list[str] = []
        with tempfile.TemporaryDirectory(prefix="rewardkit-names-") as name:
            folder = Path(name)
            cache = self._settings.cache or folder / "cache"
            jobs = [
                Job(str(n), each, folder / str(n), script=self._script)
                for n, each in enumerate(submissions)
            ]

            def learn(result: JobResult) -> None:
                details = stored.details_in(folder / result.id)
                if not (criteria := stored.criteria(details)):
                    errors.extend(result.errors)
                    return
                self._seen |= {found.identity: found for found in self._shown(details, criteria)}
                # A file that fails on import with this submission stands in for its criteria.
                if not any(
                    found.get("nodeid") in self._layout.sources for found in criteria.values()
                ):
                    raise _Known

            with contextlib.suppress(_Known):
                run_jobs(replace(self._settings, cache=cache, replay=True), jobs, on_result=learn)
        if not self._seen:
            raise ConfigError("\n".join(dict.fromkeys(errors)))
        for subject in self._seen.values():
            self._others.add(subject, subject.identity, [subject.name])

    def _shown(
        self, details: Mapping[str, Detail], criteria: Mapping[str, Detail]
    ) -> Iterator[Subject]:
        for key, detail in details.items():
            below = {
                kind
                for component in stored.components(detail)
                for kind in self._perturbations.get(component["file"], ())
            }
            kinds = tuple(kind for kind in PERTURBATIONS if kind in below)
            yield Subject(KEYS, key, Scale("score"), perturbations=kinds)
        for identity, found in criteria.items():
            file, _, name = identity.partition("::")
            if file not in self._layout.judge_files:
                yield Subject(file, name, Scale("score"), found["description"])


def _perturbations(panel: Panel, by_agent: bool) -> tuple[str, ...]:
    """An agent reads the files for itself, and one question with no reference has one order."""
    judge = panel.judge
    several = judge.mode == "batched" and len(panel.criteria) > 1
    if by_agent:
        return (REORDERED,) if several else ()
    here = places.current()
    files = [*judge.files, *(path for each in panel.criteria.values() for path in each.files)]
    ordered = several or judge.reference or any(here.in_tree(here.locate(path)) for path in files)
    return tuple(kind for kind in PERTURBATIONS if ordered or kind != REORDERED)


def titles(subjects: Iterable[Subject]) -> dict[Subject, str]:
    """The name of each, with its file if another has that name too."""
    distinct = dict.fromkeys(subjects)
    uses = Counter(subject.name for subject in distinct)
    return {each: each.name if uses[each.name] == 1 else each.identity for each in distinct}
