"""The `judge` fixture."""

import asyncio
import os
from collections.abc import Generator, Iterable
from typing import Any

import msgspec

from pytest_rewardkit.errors import GraderError, SubmissionError
from pytest_rewardkit.judges.config import read_panel
from pytest_rewardkit.judges.docket import Docket
from pytest_rewardkit.judges.evidence import NO_EVIDENCE
from pytest_rewardkit.judges.models import AgentJudge, plain_path
from pytest_rewardkit.sandbox.places import StrPath, decode
from pytest_rewardkit.scoring.score import Score
from pytest_rewardkit.session.state import Entry, State

_CRITERION_KEYS = ("type", "points", "min", "max", "levels", "negate")
_NO_TEXT = object()  # None may be what the submission returned


class Verdict:
    """A judge's answer, which is on its way. Reading it waits; so does `await`."""

    def __init__(self, state: State, key: str, entry: Entry) -> None:
        self._state, self._key, self._entry = state, key, entry

    @property
    def score(self) -> Score:
        verdicts = self._state.desk.wait(self._key)
        (score,) = verdicts.scores.values()
        if score.status == "grader-error" or verdicts.error:
            # Noted here too, so that an `except` in the test cannot make a score of it.
            self._entry.failure = self._entry.planned.failed(
                error := GraderError(score.error or verdicts.error)
            )
            raise error
        if score.status != "scored":
            raise SubmissionError(score.reason)
        if verdicts.capped:
            raise SubmissionError("the judge's guard flagged the submission")
        return score

    @property
    def value(self) -> float:
        return self.score.value

    @property
    def raw(self) -> Any:
        return self.score.raw

    @property
    def reasoning(self) -> str:
        return self.score.reasoning

    def __bool__(self) -> bool:
        return self.score.passed

    def __repr__(self) -> str:
        return f"<verdict {self.value:g}: {self.reasoning}>"

    def __await__(self) -> Generator[Any, None, "Verdict"]:
        return self._arrived().__await__()

    async def _arrived(self) -> "Verdict":
        while not self._state.desk.is_settled(self._key):
            await asyncio.sleep(0.01)
        _ = self.score
        return self


class Judge:
    def __init__(self, state: State, nodeid: str, entry: Entry) -> None:
        self._state, self._nodeid, self._entry = state, nodeid, entry

    def __call__(
        self,
        description: str,
        *,
        files: StrPath | Iterable[StrPath] | None = None,
        text: object = _NO_TEXT,
        model: str | None = None,
        **keys: Any,
    ) -> Verdict:
        """Ask about `files`, `text` or both. `keys` are those of [judge] and [[criterion]]."""
        criterion = {key: keys.pop(key) for key in _CRITERION_KEYS if key in keys}
        paths = [files] if isinstance(files, str | os.PathLike) else files or ()
        table = {
            "judge": {
                "files": [str(file) for file in paths],
                **({"judge": model} if model else {}),
                **{key: plain_path(value) for key, value in keys.items()},
            },
            "criterion": [{"description": description, **criterion}],
        }
        panel = read_panel(self._entry.file, table, self._state.run.settings)
        if isinstance(panel.judge, AgentJudge):
            raise GraderError("the `judge` fixture asks an LLM; an agent needs a judge file")
        shown = None
        if text is not _NO_TEXT:
            shown = decode(text) if isinstance(text, bytes) else str(text)
            panel = msgspec.structs.replace(panel, warnings=[])
        docket = Docket.of(panel, shown)
        if files is not None and not (panel.judge.files or panel.judge.atif_trajectory or shown):
            docket.obstacle = SubmissionError(f"{NO_EVIDENCE}`files` is empty")  # as from a glob
        key = f"{self._nodeid}#{os.urandom(4).hex()}"  # a test that is run again asks again
        self._state.desk.submit(key, docket)
        return Verdict(self._state, key, self._entry)
