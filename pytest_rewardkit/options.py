"""Every option, once: pytest's flags, the ini keys and the launcher's flags are made from this."""

from typing import Any, NamedTuple


class Option(NamedTuple):
    name: str
    metavar: str  # empty for a switch
    help: str
    launcher_flags: tuple[str, ...] = ()

    @property
    def flag(self) -> str:
        return "--reward-" + self.name.replace("_", "-")

    @property
    def key(self) -> str:
        return "reward_" + self.name

    @property
    def argument(self) -> dict[str, Any]:
        """For argparse. Values stay text: `read_settings` checks them."""
        if not self.metavar:
            return {"action": "store_true", "default": None}
        return {"action": "append" if self.metavar == "K=V" else "store", "metavar": self.metavar}


OPTIONS = (
    Option("out", "PATH", "publish the reward here; a .txt gets the one number", ("--output",)),
    Option("tests", "DIR", "the root of the tests tree (default: found from the arguments)"),
    Option("workspace", "DIR", "where the agent worked (default: /app)"),
    Option("trajectory", "PATH", "the agent's ATIF file (default: /logs/agent/trajectory.json)"),
    Option("aggregation", "MODE", "the aggregation for every level that sets none"),
    Option("only", "KEY", "publish this one key, as 'reward'"),
    Option("judge", "NAME", "replace every [judge].judge", ("--judge", "-j")),
    Option("model", "NAME", "replace every [judge].model", ("--model", "-m")),
    Option("effort", "LEVEL", "replace every reasoning_effort", ("--reasoning-effort", "--effort")),
    Option("judge_env", "K=V", "set a variable for judges; repeatable", ("--judge-env", "--je")),
    Option(
        "max_llm",
        "N",
        "LLM requests in flight; 0 for no limit (default: 8)",
        ("--max-concurrent-llm", "--mcllm", "--mcl"),
    ),
    Option(
        "max_agent",
        "N",
        "agent runs in flight; 0 for no limit (default: 2)",
        ("--max-concurrent-agent", "--mcagent", "--mca"),
    ),
    Option("timeout", "SECONDS", "time limit for each check, test and import"),
    Option("deadline", "SECONDS", "time limit for the whole run"),
    Option("on_error", "fail|zero", "zero: publish after a grader error at run time"),
    Option("on_raise", "zero|error", "error: an exception in a check is a grader error"),
    Option("skipped", "zero|ignore", "ignore: leave skipped tests out"),
    Option("yolo", "", "let agent judges that are not isolated run at the same time"),
    Option("cache", "DIR", "keep judges' verdicts here, and reuse them"),
    Option("replay", "", "use only cached verdicts; a miss is a grader error"),
    Option("budget", "USD", "stop before judges spend more than this"),
    Option("max_calls", "N", "stop before judges make more calls than this"),
    Option("html", "PATH", "write a report as one HTML file"),
)

# Set for everything that a grading session starts, so that a nested pytest stays inert.
NESTED_VARIABLE = "PYTEST_REWARDKIT_ACTIVE"
# Tells an xdist worker where its run is described.
WORKER_VARIABLE = "PYTEST_REWARDKIT_RUN"
SESSION_PLUGIN = "rewardkit-session"
