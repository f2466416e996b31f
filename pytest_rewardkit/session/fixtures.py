"""The fixtures of a grading session."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from pytest_rewardkit.errors import GraderError
from pytest_rewardkit.sandbox import places
from pytest_rewardkit.session.state import ENTRY, STATE

if TYPE_CHECKING:
    from pytest_rewardkit.sandbox.views import Overlay
    from pytest_rewardkit.sandbox.worker import Worker
    from pytest_rewardkit.session.asking import Judge
    from pytest_rewardkit.trajectory.model import Trajectory


@pytest.fixture(autouse=True)
def _reward_rehearsal(request: pytest.FixtureRequest) -> None:
    """The first of a test's own fixtures: an isolated test's rehearsal stops here."""
    if request.node.stash[ENTRY].rehearsing:
        pytest.skip("the rest is run in the view")


@pytest.fixture(scope="session")
def workspace() -> Path:
    """The directory that the agent worked in."""
    here = places.current()
    here.require_workspace()
    return here.workspace


@pytest.fixture
def overlay(request: pytest.FixtureRequest) -> "Overlay":
    """A view of the workspace whose writes are thrown away: `.path` and `.changes()`."""
    view: Overlay | None = request.node.stash[ENTRY].view
    if view is None:
        raise GraderError("name `overlay` as a parameter, or mark the test reward(isolated=True)")
    return view


@pytest.fixture(scope="session")
def trajectory() -> "Trajectory":
    """The agent's run: `.steps`, `.tool_calls`, `.turns`, token totals and `.subagents`."""
    from pytest_rewardkit.trajectory import reader

    return reader.read(places.current().trajectory)


@pytest.fixture
def score(request: pytest.FixtureRequest) -> Callable[..., None]:
    """Partial credit: `score(0.75, reasoning="...")`. A failure after it still gives 0."""
    entry = request.node.stash[ENTRY]

    def give(value: object, reasoning: str = "", **more: object) -> None:
        if type(value).__name__ in ("Score", "Verdict"):
            value, reasoning = value.value, reasoning or value.reasoning  # type: ignore[attr-defined]
        entry.give({"score": value, "reasoning": reasoning, **more})

    return give


@pytest.fixture
def judge(request: pytest.FixtureRequest) -> "Judge":
    """Ask an LLM judge: `assert judge("The report names the cause", files=["report.md"])`."""
    from pytest_rewardkit.session.asking import Judge

    return Judge(request.config.stash[STATE], request.node.nodeid, request.node.stash[ENTRY])


@pytest.fixture(scope="session")
def worker() -> "Worker":
    """Runs the submission's code without the grader's rights: `.run()` and `.call()`."""
    from pytest_rewardkit.sandbox.worker import Worker

    return Worker()
