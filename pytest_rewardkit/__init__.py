"""Grade an AI agent's work as a pytest session. This is the authors' API.

It loads in every pytest run on the machine, so each name is imported when it is first used.
PYTEST_DONT_REWRITE
"""

from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from pytest_rewardkit import criteria as criteria
    from pytest_rewardkit.api.rewards import Reward as Reward
    from pytest_rewardkit.api.rewards import discover as discover
    from pytest_rewardkit.api.running import run as run
    from pytest_rewardkit.api.running import run_multi as run_multi
    from pytest_rewardkit.criteria import *  # noqa: F403
    from pytest_rewardkit.criteria.registry import criterion as criterion
    from pytest_rewardkit.errors import GraderError as GraderError
    from pytest_rewardkit.judges.agents.base import AgentAttempt as AgentAttempt
    from pytest_rewardkit.judges.agents.base import AgentBackend as AgentBackend
    from pytest_rewardkit.judges.agents.registry import register_agent as register_agent
    from pytest_rewardkit.judges.models import AgentJudge as AgentJudge
    from pytest_rewardkit.judges.models import Criterion as Criterion
    from pytest_rewardkit.judges.models import JevJudge as JevJudge
    from pytest_rewardkit.judges.models import LLMJudge as LLMJudge
    from pytest_rewardkit.judges.models import MCPServerConfig as MCPServerConfig
    from pytest_rewardkit.judges.scales import Binary as Binary
    from pytest_rewardkit.judges.scales import Likert as Likert
    from pytest_rewardkit.judges.scales import Numeric as Numeric
    from pytest_rewardkit.judges.scales import OutputFormat as OutputFormat
    from pytest_rewardkit.judges.scales import Rubric as Rubric
    from pytest_rewardkit.report.comparison import ComparisonResult as ComparisonResult
    from pytest_rewardkit.report.comparison import compare as compare
    from pytest_rewardkit.report.comparison import format_comparison as format_comparison
    from pytest_rewardkit.sandbox.views import Overlay as Overlay
    from pytest_rewardkit.sandbox.worker import Worker as Worker
    from pytest_rewardkit.sandbox.worker import WorkerError as WorkerError
    from pytest_rewardkit.sandbox.worker import WorkerResult as WorkerResult
    from pytest_rewardkit.sandbox.worker import WorkerSetupError as WorkerSetupError
    from pytest_rewardkit.scoring.score import Score as Score
    from pytest_rewardkit.settings import Aggregation as Aggregation
    from pytest_rewardkit.trajectory.model import Trajectory as Trajectory
    from pytest_rewardkit.trajectory.render import format_trajectory as format_trajectory

_NAMES = {
    "api.rewards": "Reward discover",
    "api.running": "run run_multi",
    "criteria.registry": "criterion",
    "errors": "GraderError",
    "judges.agents.base": "AgentAttempt AgentBackend",
    "judges.agents.registry": "register_agent",
    "judges.models": "AgentJudge Criterion JevJudge LLMJudge MCPServerConfig",
    "judges.scales": "Binary Likert Numeric OutputFormat Rubric",
    "report.comparison": "ComparisonResult compare format_comparison",
    "sandbox.views": "Overlay",
    "sandbox.worker": "Worker WorkerError WorkerResult WorkerSetupError",
    "settings": "Aggregation",
    "scoring.score": "Score",
    "trajectory.model": "Trajectory",
    "trajectory.render": "format_trajectory",
}
_HOME = {name: module for module, names in _NAMES.items() for name in names.split()}


def __getattr__(name: str) -> Any:
    from importlib import import_module

    if name in _HOME:
        return getattr(import_module(f"{__name__}.{_HOME[name]}"), name)
    if name == "criteria":
        return import_module(f"{__name__}.{name}")
    if name == "__all__":
        return __dir__()
    if name.startswith("__") or name in ("aliases", "roots"):  # `from` is about to import these
        raise AttributeError(name)
    return import_module(f"{__name__}.criteria.registry").look_up(name)


def __dir__() -> list[str]:
    return [*_HOME, *__getattr__("criteria").BUILT_INS]
