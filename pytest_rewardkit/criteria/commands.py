"""Built-ins that run a shell command in the workspace."""

import re
from collections.abc import Callable, Mapping
from typing import Unpack

from pytest_rewardkit.criteria import text as texts
from pytest_rewardkit.criteria.builtin import Result, add, compiled, fails, locate, require, show
from pytest_rewardkit.criteria.registry import Check, CheckOptions
from pytest_rewardkit.errors import SubmissionError
from pytest_rewardkit.sandbox import places, processes, shell
from pytest_rewardkit.sandbox.commands import task_environment
from pytest_rewardkit.sandbox.places import NotThere, StrPath, decode

MAX_OUTPUT_BYTES = 64 << 20
Environment = Mapping[str, str] | None


def command_succeeds(
    cmd: str,
    cwd: StrPath | None = None,
    timeout: float = 30,
    *,
    env: Environment = None,
    **options: Unpack[CheckOptions],
) -> Check:
    """The shell exits with 0."""
    return _add("command_succeeds", "succeeds", None, cmd, cwd, timeout, env, options)


def command_output_contains(
    cmd: str,
    text: str,
    cwd: StrPath | None = None,
    timeout: float = 30,
    *,
    env: Environment = None,
    **options: Unpack[CheckOptions],
) -> Check:
    """Its stdout holds `text`, whatever the exit code."""
    require(kind := "command_output_contains", str, text=text)

    def judge(output: str) -> Result:
        return texts.contains("stdout", [output], text)

    return _add(kind, f"prints {show(text)}", judge, cmd, cwd, timeout, env, options)


def command_output_matches(
    cmd: str,
    expected: str,
    cwd: StrPath | None = None,
    timeout: float = 30,
    *,
    env: Environment = None,
    **options: Unpack[CheckOptions],
) -> Check:
    """Its stdout is `expected`, but for outer white space, whatever the exit code."""
    require(kind := "command_output_matches", str, expected=expected)

    def judge(output: str) -> Result:
        return texts.matches("stdout", output, expected)

    return _add(kind, f"prints just {show(expected)}", judge, cmd, cwd, timeout, env, options)


def command_output_matches_regex(
    cmd: str,
    pattern: str | re.Pattern[str],
    cwd: StrPath | None = None,
    timeout: float = 30,
    *,
    env: Environment = None,
    **options: Unpack[CheckOptions],
) -> Check:
    """`re.search` finds `pattern` in its stdout, whatever the exit code."""
    regex = compiled(kind := "command_output_matches_regex", pattern)

    def judge(output: str) -> Result:
        return texts.search("stdout", [output], regex)

    claim = f"prints a match for {show(regex.pattern)}"
    return _add(kind, claim, judge, cmd, cwd, timeout, env, options)


def _add(
    kind: str,
    claim: str,
    judge: Callable[[str], Result] | None,
    cmd: str,
    cwd: StrPath | None,
    timeout: float,
    env: Environment,
    options: CheckOptions,
) -> Check:
    require(kind, str, cmd=cmd, **{f"env[{name!r}]": value for name, value in (env or {}).items()})
    require(kind, (int, float, type(None)), timeout=timeout)

    def run() -> Result:
        located = locate(cwd or ".")
        if not (directory := places.current().follow(located)).is_dir():
            raise NotThere(f"the command's directory {located} does not exist")
        done = shell.run(
            ["/bin/sh", "-c", cmd],
            cwd=directory,
            env=task_environment(env),
            timeout=timeout,
            max_output=MAX_OUTPUT_BYTES if judge else None,
        )
        stderr = decode(done.stderr).strip()[-1500:]
        tail = f"; stderr ends:\n{stderr}" if stderr else ""
        if done.stopped == "time":
            raise SubmissionError(f"the command ran past its timeout of {timeout:g} s{tail}")
        if done.stopped == "output":
            raise SubmissionError(f"stdout is past the limit of {MAX_OUTPUT_BYTES >> 20} MiB{tail}")
        ended = f"the command {processes.how_it_ended(done.returncode)}{tail}"
        if judge is None:
            return done.returncode == 0 or fails(ended)
        result = judge(decode(done.stdout))
        return result if isinstance(result, bool) else fails(f"{result['reasoning']}\n{ended}")

    return add(kind, cmd, f"`{cmd}` {claim}", run, options)
