"""The tables of `reward.toml`."""

from msgspec.structs import force_setattr

from pytest_rewardkit.scoring.tables import Table, require_finite
from pytest_rewardkit.settings import aggregation_named


class Rule(Table, frozen=True):
    """How the criteria of one file combine."""

    aggregation: str | None = None
    threshold: float | None = None

    def __post_init__(self) -> None:
        if self.aggregation is not None:
            force_setattr(self, "aggregation", aggregation_named(self.aggregation))
        require_finite(threshold=self.threshold)
        if self.threshold is not None and self.aggregation != "threshold":
            raise ValueError('threshold has no effect without aggregation = "threshold"')


class RewardRule(Rule, frozen=True):
    """How the inputs of one directory combine."""

    name: str | None = None
    weights: dict[str, float] = {}
    inputs: list[str] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_finite(**{f"weights.{name}": weight for name, weight in self.weights.items()})
        if self.inputs is not None and not 0 < len(self.inputs) == len(set(self.inputs)):
            raise ValueError("inputs must name at least one input, and each only once")


class DirectoryRules(Table, frozen=True):
    scoring: dict[str, Rule] = {}
    reward: list[RewardRule] = []
    requires: dict[str, list[str]] = {}
