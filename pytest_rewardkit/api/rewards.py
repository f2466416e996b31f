"""`Reward` and `discover`: one component, graded in the caller's process."""

import asyncio
import contextlib
import dataclasses
import inspect
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import msgspec

from pytest_rewardkit import aliases
from pytest_rewardkit.criteria.registry import Check, checks_of
from pytest_rewardkit.errors import ConfigError, GraderError
from pytest_rewardkit.judges import config, credentials
from pytest_rewardkit.judges.docket import Docket
from pytest_rewardkit.judges.limits import Limits
from pytest_rewardkit.judges.models import Criterion, Judge, Panel, Verdicts
from pytest_rewardkit.judges.speaker import Court
from pytest_rewardkit.report.details import detail
from pytest_rewardkit.report.outcome import Outcome, conclude
from pytest_rewardkit.sandbox import places, views
from pytest_rewardkit.sandbox.places import Places, StrPath
from pytest_rewardkit.sandbox.scratch import scratch_directory
from pytest_rewardkit.scoring.plan import REWARD, Component, Planner, stem
from pytest_rewardkit.scoring.rules import Rule
from pytest_rewardkit.scoring.score import Score
from pytest_rewardkit.settings import DEFAULT_WORKSPACE, read_settings
from pytest_rewardkit.tree.layout import scan
from pytest_rewardkit.tree.loader import Loader


class Reward:
    """Functions of the workspace, or `Criterion`s with their judge.

    It has no supervisor: a check that ends the process ends yours. `run()` has one.
    """

    def __init__(
        self,
        criteria: Sequence[Any],
        weights: Sequence[float] | None = None,
        judge: Judge | None = None,
        workspace: StrPath | None = None,
        name: str = "",
        reward_weight: float = 1.0,
        system_prompt: str | None = None,
        aggregation: str = "weighted-mean",
        threshold: float = 0.5,
    ) -> None:
        if any(isinstance(found, Criterion) != (judge is not None) for found in criteria):
            raise TypeError("give functions without a judge, or Criterion objects with one")
        if weights is not None and len(weights) != len(criteria):
            raise ConfigError(f"{len(weights)} weights for {len(criteria)} criteria")
        self.criteria, self.judge, self.name = list(criteria), judge, name
        self.weights = list(
            weights
            or (found.planned.weight if isinstance(found, Check) else 1.0 for found in criteria)
        )
        self.workspace = None if workspace is None else Path(workspace)
        self.reward_weight, self.system_prompt = reward_weight, system_prompt
        self.aggregation, self.threshold = aggregation, threshold
        self.scores: list[Score] = []
        self._places = Places()
        self._verdicts: dict[str, Verdicts] = {}
        self._outcome(
            [Score(name=str(number), weight=weight) for number, weight in enumerate(self.weights)]
        )

    def run(self) -> list[Score]:
        """Grade it. Raises `GraderError` when the failure is not the submission's."""
        return asyncio.run(self.arun())

    async def arun(self, sem: asyncio.Semaphore | None = None) -> list[Score]:
        workspace = Path(os.path.abspath(self.workspace or DEFAULT_WORKSPACE))
        here = dataclasses.replace(
            self._places, workspace=workspace, had_workspace=workspace.is_dir()
        )
        async with sem or contextlib.nullcontext():
            with places.using(here):
                scores = await (self._judged(self.judge) if self.judge else self._checked())
        if errors := [
            error for error in self._outcome(scores).errors if "no criterion has" not in error
        ]:
            raise GraderError("\n".join(errors))
        self.scores = scores
        return scores

    @property
    def score(self) -> float:
        graded = self._outcome(self.scores).keys.get(REWARD)
        return float(graded.bounds.low) if graded and graded.bounds else 0.0

    def to_detail_dict(self, score: float) -> dict[str, Any]:
        outcome = self._outcome(self.scores)
        return {**detail(outcome.keys[REWARD], outcome), "score": score}

    @property
    def _file(self) -> str:
        return f"{Path(self.name).name or REWARD}.py"

    def _outcome(self, scores: list[Score]) -> Outcome:
        rule = Rule(
            aggregation=self.aggregation,
            threshold=self.threshold if self.aggregation == "threshold" else None,
        )
        kind = self._panel(self.judge).kind if self.judge else "programmatic"
        component = Component(file=self._file, criteria=scores, rule=rule, kind=kind)
        return conclude(Planner([component], {}).plan(), {}, self._verdicts, read_settings({}))

    def _panel(self, judge: Judge) -> Panel:
        criteria = config.named(self.criteria, [], guarded=judge.guard != "off")
        weights = dict(zip(criteria, self.weights, strict=True))
        return Panel(
            file=self._file,
            judge=judge,
            criteria=criteria,
            weights=weights,
            template=self.system_prompt,
        )

    async def _judged(self, judge: Judge) -> list[Score]:
        config.validate(panel := self._panel(judge))
        settings = read_settings({})
        with scratch_directory() as scratch:
            court = Court(
                settings, Limits(settings, scratch), credentials.secrets([judge.model or ""], {})
            )
            self._verdicts[self._file] = verdicts = await Docket.of(panel).heard(court)
        return [verdicts.scores[name] for name in panel.criteria]

    async def _checked(self) -> list[Score]:
        scores = []
        for function, weight in zip(self.criteria, self.weights, strict=True):
            name = getattr(function, "__name__", "check")
            planned = (
                function.planned
                if isinstance(function, Check)
                else Score(name=name, description=name)
            )
            planned = msgspec.structs.replace(planned, weight=weight)
            try:
                if getattr(function, "isolated", False):
                    with views.isolated(lambda _: asyncio.run(_result(function))) as child:  # noqa: B023
                        result = await child.awaited()
                else:
                    result = await _result(function)
                scores.append(planned.returned(result, unbounded=self.aggregation.endswith("sum")))
            except (Exception, SystemExit) as error:
                scores.append(planned.failed(error))
        return scores


async def _result(function: Callable[..., Any]) -> object:
    result = (
        function(places.current().workspace)
        if inspect.signature(function).parameters
        else function()
    )
    return await result if inspect.isawaitable(result) else result


def discover(tests_dir: StrPath, workspace: StrPath = DEFAULT_WORKSPACE) -> list[Reward]:
    """A `Reward` for each judge file and check file. Plain tests need pytest, and are left out."""
    aliases.install()
    here = Places(workspace=Path(os.path.abspath(workspace)), tree=Path(os.path.abspath(tests_dir)))
    layout = scan(here.tree, [here.workspace])
    for error in layout.broken.values():
        raise ConfigError(error)
    rewards: dict[str, Reward] = {}

    def add(file: str, criteria: list[Any], rule: Rule | None, **more: Any) -> None:
        chosen = {
            key: value
            for key, value in msgspec.structs.asdict(rule or Rule()).items()
            if value is not None
        }
        rewards[file] = Reward(
            criteria, workspace=workspace, name=os.path.splitext(file)[0], **chosen, **more
        )
        rewards[file]._places = dataclasses.replace(here, stamps=layout.stamps)

    with (loader := Loader(layout)).installed(), places.using(here):
        for file in layout.check_files:
            if checks := checks_of(loader.load(file)):
                rules = layout.rules.get(os.path.dirname(file))
                add(file, checks, rules.scoring.get(stem(file)) if rules else None)
        for file, table in layout.judge_files.items():
            panel = config.read_panel(file, table, read_settings({}))
            more = {
                "judge": panel.judge,
                "reward_weight": panel.weight,
                "system_prompt": panel.template,
            }
            add(
                file,
                list(panel.criteria.values()),
                panel.rule,
                weights=list(panel.weights.values()),
                **more,
            )
    return [rewards[file] for file in sorted(rewards)]
