"""Whose fault a failure is decides what it costs."""

from collections.abc import Iterable


class GraderError(Exception):
    """The grader is broken, and the submission is not to blame. No reward is published."""


class ConfigError(GraderError, ValueError):
    """The tree or the options are invalid. Nothing is graded."""


class SubmissionError(Exception):
    """What the submission left cannot be graded. The score is missing, which never helps it."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest valid spelling, or else all of them."""
    import difflib

    valid = sorted(choices)
    if nearest := difflib.get_close_matches(word.lower(), valid, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Valid here: {', '.join(valid) or 'nothing'}."


def require_extra(module: str, extra: str, purpose: str) -> None:
    from importlib.util import find_spec

    if find_spec(module) is None:
        raise missing_extra(extra, purpose)


def missing_extra(extra: str, purpose: str) -> ConfigError:
    command = f"pip install 'pytest-rewardkit[{extra}]'"
    return ConfigError(f"{purpose} needs the {extra!r} extra: {command}")


def describe(error: BaseException) -> str:
    """An exception in words. Ours are whole sentences already."""
    try:
        message = str(error)
    except Exception:  # the exception's class may be the submission's
        message = ""
    if isinstance(error, GraderError | SubmissionError) and message:
        return message
    return f"{type(error).__name__}: {message}" if message else type(error).__name__
