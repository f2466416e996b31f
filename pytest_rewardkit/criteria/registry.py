"""`@criterion`, and the checks that calling a criterion registers."""

import contextlib
import functools
import importlib
import inspect
import math
import numbers
import os
import re
import sys
from collections.abc import Callable, Collection, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import Any, Concatenate, ParamSpec, TypedDict, overload

from pytest_rewardkit.errors import ConfigError, GraderError, suggest
from pytest_rewardkit.sandbox.places import within
from pytest_rewardkit.scoring.score import Score

P = ParamSpec("P")
_CHECKS = "__rewardkit_checks__"  # in the globals of the file that registered them
_FIELD = re.compile(r"\{\{|\}\}|\{(\w+)[^{}]*\}")


class CheckOptions(TypedDict, total=False):
    weight: float
    name: str
    isolated: bool


class UnknownCriterion(ConfigError, AttributeError):
    pass


@dataclass(eq=False)
class Check:
    """One criterion with its arguments. Call it with the workspace."""

    function: Callable[..., Any]
    planned: Score
    label: str  # the last part of its node id
    isolated: bool = False
    line: int = 0
    source: "Factory | None" = None
    automatic: bool = False
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)

    def __call__(self, workspace: Path) -> Any:
        return self.function(workspace, *self.args, **self.kwargs)

    @property
    def is_async(self) -> bool:
        return inspect.iscoroutinefunction(self.function)

    @property
    def uses_workspace(self) -> bool:
        """Whether it reads its first parameter. Built-ins find out for themselves."""
        import dis

        code = getattr(self.function, "__code__", None)
        if code is None or not code.co_argcount:
            return True
        first = code.co_varnames[0]
        return any(
            step.opname.startswith(("LOAD_FAST", "LOAD_DEREF", "LOAD_CLOSURE", "STORE_FAST_LOAD"))
            and first in (step.argval if isinstance(step.argval, tuple) else (step.argval,))
            for step in dis.get_instructions(code)
        )


@dataclass
class Registry:
    """The criteria that one tree defines."""

    files: Collection[str] | None = None  # its check files; None outside a tree
    defined: dict[str, list["Factory"]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def registering_frame(self) -> FrameType | None:
        """The top level of the check file that is being loaded, if one is."""
        frame: FrameType | None = sys._getframe(1)
        while frame and self.files:
            if frame.f_code.co_name == "<module>" and frame.f_code.co_filename in self.files:
                return frame
            frame = frame.f_back
        return None

    def find(self, name: str) -> "Factory | None":
        """The caller's own file wins, then the nearest directory above it, then any other."""
        from pytest_rewardkit.criteria import BUILT_INS

        candidates = self.defined.get(name, [])[::-1]
        if candidates and (frame := self.registering_frame()):
            caller = frame.f_code.co_filename
            near = [found for found in candidates if within(caller, os.path.dirname(found.file))]
            near.sort(key=lambda found: (found.file != caller, -found.file.count("/")))
            if near or name in BUILT_INS:
                candidates = near
        return candidates[0] if candidates else None

    def unused(self) -> list[str]:
        return [
            f"{factory.file}: the criterion {name!r} takes arguments and is never called. "
            f"Call rk.{name}(...), or mark it shared=True"
            for name, factories in self.defined.items()
            for factory in factories
            if not (factory.shared or factory.called)
        ]


_registry: ContextVar[Registry] = ContextVar("registry", default=Registry())  # noqa: B039


@contextlib.contextmanager
def registering_in(registry: Registry) -> Iterator[None]:
    token = _registry.set(registry)
    try:
        yield
    finally:
        _registry.reset(token)


def checks_of(module: object) -> list[Check]:
    checks: list[Check] = vars(module).get(_CHECKS, [])
    explicit = {check.source for check in checks if not check.automatic}
    return [check for check in checks if not (check.automatic and check.source in explicit)]


class Factory:
    """A criterion. Calling it registers a check in the file that is being loaded."""

    def __init__(self, function: Callable[..., Any], description: str | None, shared: bool) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function, self.shared = function, shared
        self.name: str = getattr(function, "__name__", type(function).__name__)
        self.description = description
        self.file, self.called = "", False
        signature = inspect.signature(function)
        if not signature.parameters:
            raise ConfigError(f"the criterion {self.name!r} needs a first parameter, the workspace")
        self.signature = signature.replace(parameters=list(signature.parameters.values())[1:])

    def __call__(
        self,
        *args: Any,
        weight: float = 1.0,
        name: str | None = None,
        isolated: bool = False,
        **kwargs: Any,
    ) -> Check:
        own = self.signature.parameters.get("name")
        try:
            given = self.signature.bind_partial(*args, **kwargs).arguments
            if name is not None and own and own.default is own.empty and "name" not in given:
                kwargs["name"] = name  # the criterion needs it, and has it from nowhere else
            bound = self.signature.bind(*args, **kwargs)
        except TypeError as error:
            hint = ""
            if unknown := sorted(kwargs.keys() - self.signature.parameters.keys()):
                valid = [*self.signature.parameters, *CheckOptions.__annotations__]
                hint = f". {suggest(unknown[0], valid)}"
            raise ConfigError(f"{self.name}(): {error}{hint}") from None
        first = next((str(value)[:50] for value in args or bound.arguments.values()), None)
        bound.apply_defaults()
        planned = Score(
            name=name or (self.name if first is None else f"{self.name}:{first}"),
            weight=checked_weight(weight, f"{self.name}()"),
            description=_fill(self.description or self.name, bound.arguments),
        )
        label = name or (self.name if first is None else f"{self.name}[{first}]")
        return register(
            Check(self.function, planned, label, isolated, 0, self, False, args, kwargs)
        )


def register(check: Check) -> Check:
    registry = _registry.get()
    if frame := registry.registering_frame():
        check.line = frame.f_lineno
        frame.f_globals.setdefault(_CHECKS, []).append(check)
    elif registry.files is not None and not check.automatic:
        # Its result would be truthy, so `assert rk.file_exists(...)` would always pass.
        raise GraderError(
            f"{check.label} was called outside the top level of a check file. "
            "Calling a criterion registers a check; it does not run one"
        )
    if check.source:
        check.source.called = True
    return check


def checked_weight(weight: object, where: str) -> float:
    if not isinstance(weight, numbers.Real) or not math.isfinite(weight):
        raise ConfigError(f"{where}: weight must be a finite number, not {weight!r}")
    return float(weight)


def _fill(description: str, arguments: dict[str, Any]) -> str:
    def replacement(found: re.Match[str]) -> str:
        if found[1] is None or found[1] in arguments:
            with contextlib.suppress(LookupError, AttributeError, TypeError, ValueError):
                return found[0].format(**arguments)
        return found[0]

    return _FIELD.sub(replacement, description)


@overload
def criterion(fn: Callable[Concatenate[Path, P], Any], /) -> Factory: ...
@overload
def criterion(
    *, description: str | None = None, shared: bool = False
) -> Callable[[Callable[..., Any]], Factory]: ...
def criterion(
    fn: Callable[..., Any] | None = None, *, description: str | None = None, shared: bool = False
) -> Factory | Callable[[Callable[..., Any]], Factory]:
    """Make a function of the workspace a criterion.

    With no other parameter it registers itself, unless it is `shared`. Otherwise each call of
    `rk.<its name>(...)` registers a check. `description` may name parameters in braces.
    """
    from pytest_rewardkit.criteria import BUILT_INS

    if fn is None:
        return lambda function: _define(Factory(function, description, shared), BUILT_INS)
    if not callable(fn):
        raise ConfigError(f"@criterion takes keywords: write @criterion(description={fn!r})")
    return _define(Factory(fn, description, shared), BUILT_INS)


def _define(factory: Factory, built_ins: Collection[str]) -> Factory:
    registry = _registry.get()
    if frame := registry.registering_frame():
        factory.file = frame.f_code.co_filename
    registry.defined.setdefault(factory.name, []).append(factory)
    if factory.name in built_ins:
        registry.warnings.append(f"{factory.file}: {factory.name!r} overrides the built-in")
    if not (factory.shared or factory.signature.parameters):
        planned = Score(
            name=factory.name, description=_fill(factory.description or factory.name, {})
        )
        register(Check(factory.function, planned, factory.name, source=factory, automatic=True))
    return factory


def look_up(name: str) -> Callable[..., Check]:
    """What `rk.<name>` means here."""
    from pytest_rewardkit.criteria import BUILT_INS

    registry = _registry.get()
    if factory := registry.find(name):
        return factory
    if name in BUILT_INS:
        return _built_in(name, BUILT_INS[name])
    hint = suggest(name, [*BUILT_INS, *registry.defined])
    error = UnknownCriterion(f"there is no criterion {name!r}. {hint}")
    error.name = name
    raise error


@functools.cache
def _built_in(name: str, module: str) -> Callable[..., Check]:
    function = getattr(importlib.import_module(f"pytest_rewardkit.criteria.{module}"), name)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Check:
        try:
            check: Check = function(*args, **kwargs)
        except TypeError as error:  # as it is, it would pass for the submission's failure
            raise ConfigError(str(error)) from None
        return check

    return call
