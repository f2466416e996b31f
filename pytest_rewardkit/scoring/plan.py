"""The plan: which components make up which keys, by which rules, behind which gates."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from posixpath import basename, dirname, join, splitext

import msgspec

from pytest_rewardkit.errors import ConfigError, suggest
from pytest_rewardkit.scoring.rules import DirectoryRules, RewardRule, Rule
from pytest_rewardkit.scoring.score import Score

REWARD = "reward"
RULES_FILE = "reward.toml"


class Component(msgspec.Struct, kw_only=True):
    """A file of the tree and its criteria, as collected."""

    file: str  # relative to the tree
    criteria: list[Score] = []  # those selected, none of them run yet
    kind: str = "programmatic"
    rule: Rule | None = None  # a judge file's own [scoring]
    weight: float = 1.0
    all_optional: bool = False  # of all its criteria, selected or not


@dataclass(eq=False)
class Node:
    """A component, a group or a named reward."""

    name: str
    aggregation: str
    threshold: float
    component: Component | None = None
    inputs: list[tuple["Node", float]] = field(default_factory=list)
    gates: list["Node"] = field(default_factory=list)  # its own, and those of the groups above it
    is_input: bool = False  # a named reward is not

    def leaves(self) -> Iterator["Node"]:
        if self.component:
            yield self
        for node, _ in self.inputs:
            yield from node.leaves()

    @property
    def selected(self) -> bool:
        return any(leaf.component and leaf.component.criteria for leaf in self.leaves())


@dataclass
class Plan:
    keys: dict[str, Node]
    leaves: dict[str, Node]  # by file
    stages: dict[str, int]  # by file: how many gates deep it stands
    plain: bool  # graded all-or-nothing, as a plain pytest verifier

    def waves(self) -> dict[str, float]:
        """By file. Gates come before what they guard; a judge that none waits for comes last."""
        gates = {gate for leaf in self.leaves.values() for gate in leaf.gates}
        gating = {leaf for gate in gates for leaf in gate.leaves()}
        return {
            file: self.stages[file]
            if leaf in gating or (leaf.component and leaf.component.kind == "programmatic")
            else math.inf
            for file, leaf in self.leaves.items()
        }


def stem(file: str) -> str:
    return splitext(basename(file))[0]


def node_for(name: str, rule: Rule, default: str) -> Node:
    threshold = 0.5 if rule.threshold is None else rule.threshold
    return Node(name, rule.aggregation or default, threshold)


def check_component(node: Node, component: Component) -> None:
    weights = {score.name: score.weight for score in component.criteria if score.weight < 0}
    _check_signs(component.file, node, weights)
    if node.aggregation == "required-pass" and component.all_optional:
        raise ConfigError(f"{component.file}: required-pass needs a criterion that is not optional")


def _check_signs(where: str, node: Node, weights: Mapping[str, float]) -> None:
    for name, weight in weights.items():
        if weight < 0 and node.aggregation != "weighted-sum":
            raise ConfigError(
                f"{where}: {name!r} has the weight {weight:g}, and a negative weight needs "
                f'aggregation = "weighted-sum", not "{node.aggregation}"'
            )


def _check_names(where: str, names: Iterable[str], valid: Iterable[str]) -> None:
    choices = set(valid)
    for name in names:
        if name not in choices:
            raise ConfigError(f"{where}: there is no input {name!r}. {suggest(name, choices)}")


@dataclass
class Planner:
    """Builds the plan of one tree. `rules` has each directory's reward.toml; the root is ""."""

    components: list[Component]
    rules: Mapping[str, DirectoryRules]
    aggregation: str | None = None
    only: str | None = None
    plain: bool = False
    gates: bool = True
    _inputs: dict[str, dict[str, Node]] = field(default_factory=dict)  # by directory, then name

    @property
    def _default(self) -> str:
        return "all-pass" if self.plain else self.aggregation or "weighted-mean"

    def plan(self) -> Plan:
        leaves = {component.file: self._leaf(component) for component in self.components}
        self._group_directories()
        keys, named = self._keys()
        self._attach_gates(named)
        stages = {file: _stage(leaf, []) for file, leaf in leaves.items()}
        for leaf in leaves.values():
            # A gate that the author chose not to grade stands open, so that one item can run alone.
            leaf.gates = [gate for gate in leaf.gates if self.gates and gate.selected]
        if self.only:
            if self.only not in keys:
                raise ConfigError(
                    f"--reward-only: there is no key {self.only!r}. {suggest(self.only, keys)}"
                )
            keys = {REWARD: keys[self.only]}
        return Plan(keys, leaves, stages, self.plain)

    def _rules_of(self, directory: str) -> DirectoryRules:
        return self.rules.get(directory) or DirectoryRules()

    def _add_input(self, directory: str, node: Node) -> None:
        node.is_input = True
        if self._inputs.setdefault(directory, {}).setdefault(node.name, node) is not node:
            raise ConfigError(
                f"{join(directory, node.name)}: two files or directories have the name "
                f"{node.name!r}; rename one"
            )

    def _leaf(self, component: Component) -> Node:
        directory = dirname(component.file)
        # In a plain verifier no name counts, so test_a.py may stand beside test_a/.
        name = basename(component.file) if self.plain else stem(component.file)
        rule = component.rule or self._rules_of(directory).scoring.get(name) or Rule()
        node = node_for(name, rule, self._default)
        node.component = component
        check_component(node, component)
        self._add_input(directory, node)
        return node

    def _group_directories(self) -> None:
        directories = {*self._inputs, *self.rules}
        for directory in list(directories):
            while directory := dirname(directory):
                directories.add(directory)
        for directory in sorted(directories, key=len, reverse=True):
            where, rules = join(directory, RULES_FILE), self._rules_of(directory)
            inputs = self._inputs.setdefault(directory, {})
            python_files = (n.name for n in inputs.values() if n.component and not n.component.rule)
            for name in rules.scoring.keys() - inputs.keys():
                for found in self.components:
                    if stem(found.file) == name:
                        beside = join(dirname(found.file), RULES_FILE)
                        raise ConfigError(f"{where}: [scoring.{name}] belongs in {beside}")
            _check_names(f"{where}: scoring", rules.scoring, python_files)
            if rules.reward and not inputs:
                raise ConfigError(f"{where}: reward: there are no criteria in this directory")
            if directory and inputs:
                if len(rules.reward) > 1 or any(rule.name for rule in rules.reward):
                    raise ConfigError(
                        f"{where}: reward: a sub-directory has one [[reward]], without a name. "
                        f"If {directory} is the tests tree, give that as the argument"
                    )
                rule = rules.reward[0] if rules.reward else RewardRule()
                self._add_input(
                    dirname(directory), self._over(directory, basename(directory), rule)
                )

    def _over(self, directory: str, name: str, rule: RewardRule) -> Node:
        where, inputs = f"{join(directory, RULES_FILE)}: reward", self._inputs[directory]
        _check_names(f"{where}.inputs", rule.inputs or (), inputs)
        _check_names(f"{where}.weights", rule.weights, inputs)
        node = node_for(name, rule, self._default)
        for child in (inputs[chosen] for chosen in rule.inputs or sorted(inputs)):
            default = child.component.weight if child.component else 1.0
            node.inputs.append((child, rule.weights.get(child.name, default)))
        _check_signs(where, node, {child.name: weight for child, weight in node.inputs})
        return node

    def _keys(self) -> tuple[dict[str, Node], dict[str, Node]]:
        """All the keys of reward.json, and those of them that are named rewards."""
        inputs = self._inputs.setdefault("", {})
        flat = self.plain or all(node.component for node in inputs.values())
        keys = {} if flat else dict(sorted(inputs.items()))
        named: dict[str, Node] = {}
        for rule in self._rules_of("").reward:
            if not rule.name:
                raise ConfigError(f"{RULES_FILE}: reward: each [[reward]] at the root needs a name")
            if rule.name in keys or rule.name in named:
                raise ConfigError(f"{RULES_FILE}: reward: {rule.name!r} is a key already")
            named[rule.name] = self._over("", rule.name, rule)
        if (flat or self.aggregation) and REWARD not in keys | named:
            named[REWARD] = self._over("", REWARD, RewardRule())
        ordered = sorted((keys | named).items(), key=lambda item: item[0] != REWARD)
        return dict(ordered), named

    def _attach_gates(self, named: dict[str, Node]) -> None:
        for directory, rules in self.rules.items():
            where, inputs = f"{join(directory, RULES_FILE)}: requires", self._inputs[directory]
            _check_names(where, rules.requires, inputs)
            for name, required in rules.requires.items():
                candidates = named | inputs
                _check_names(f"{where}.{name}", required, candidates)
                gates = [candidates[gate] for gate in required]
                for leaf in inputs[name].leaves():
                    leaf.gates += gates


def _stage(leaf: Node, waiting: list[Node]) -> int:
    if leaf in waiting:
        cycle = " -> ".join(node.name for node in [*waiting[waiting.index(leaf) :], leaf])
        raise ConfigError(
            f"{RULES_FILE}: requires: a cycle: {cycle}. "
            "A named reward that is a gate needs `inputs` that leave out what it guards"
        )
    before = {other for gate in leaf.gates for other in gate.leaves()}
    return max((1 + _stage(other, [*waiting, leaf]) for other in before), default=0)
