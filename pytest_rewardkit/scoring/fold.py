"""Fold the scores that exist through the plan."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from pytest_rewardkit.scoring.aggregate import MISSING, PASS_MODES, Bounds, Term, combine, known
from pytest_rewardkit.scoring.plan import Node
from pytest_rewardkit.scoring.score import Score


@dataclass
class Graded:
    node: Node
    bounds: Bounds | None  # None: nothing below it counts
    scores: list[Score] = field(default_factory=list)
    inputs: list[tuple["Graded", float]] = field(default_factory=list)
    closed_gates: list[str] = field(default_factory=list)
    capped: bool = False

    @property
    def carries_weight(self) -> bool:
        weights = [score.weight for score in self.scores if score.status != "ignored"]
        weights += [weight for graded, weight in self.inputs if graded.carries_weight]
        return bool(weights) if self.node.aggregation in PASS_MODES else any(weights)


@dataclass
class Fold:
    """`scores` is by node id. `capped` has the files whose guard caps them at 0."""

    scores: Mapping[str, Score]
    capped: Collection[str] = ()
    _done: dict[Node, Graded] = field(default_factory=dict)

    def closed_gates(self, node: Node) -> list[str]:
        bounds = ((gate.name, self.grade(gate).bounds) for gate in node.gates)
        return [name for name, reached in bounds if reached is None or reached.low < 1]

    def grade(self, node: Node) -> Graded:
        if node not in self._done:
            self._done[node] = self._component(node) if node.component else self._group(node)
        return self._done[node]

    def _component(self, node: Node) -> Graded:
        assert node.component
        closed = self.closed_gates(node)
        scores = [
            not_scored(planned, closed)
            if closed
            else self.scores.get(planned.nodeid or "", planned)
            for planned in node.component.criteria
        ]
        terms = [
            Term(_bounds(score), score.weight, score.optional)
            for score in scores
            if score.status != "ignored"
        ]
        bounds = combine(terms, node.aggregation, node.threshold) if terms else None
        capped = node.component.file in self.capped
        if bounds and capped:
            # The upper bound stays, so that the cap cannot lift a penalty further up.
            bounds = Bounds(min(bounds.low, 0), bounds.high)
        return Graded(node, bounds, scores=scores, closed_gates=closed, capped=capped)

    def _group(self, node: Node) -> Graded:
        inputs = [(self.grade(child), weight) for child, weight in node.inputs if child.selected]
        terms = [Term(graded.bounds, weight) for graded, weight in inputs if graded.bounds]
        bounds = combine(terms, node.aggregation, node.threshold) if terms else None
        all_closed = inputs and all(graded.closed_gates for graded, _ in inputs)
        closed = inputs[0][0].closed_gates if all_closed else []
        return Graded(node, bounds, inputs=inputs, closed_gates=closed)


def _bounds(score: Score) -> Bounds:
    return known(score.value) if score.status == "scored" else MISSING


def not_scored(planned: Score, closed_gates: list[str]) -> Score:
    if planned.status == "ignored":
        return planned
    return planned.missing(f"requires {', '.join(closed_gates)} to reach 1", "not-scored")
