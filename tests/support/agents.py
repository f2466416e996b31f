"""What the real agent CLIs are run against: a scripted model, in a network of only loopback."""

import contextlib
import ctypes
import json
import os
import subprocess
import sys
from dataclasses import dataclass

from support.hosts import need_mounts
from support.models import Raw
from support.task import REPOSITORY, write_files

_CLONE_NEWNET = 0x40000000
YES = {"score": "yes", "reasoning": "scripted"}


@contextlib.contextmanager
def only_loopback():
    """For this thread's sockets, and for the threads and processes that it starts."""
    need_mounts()
    libc = ctypes.CDLL(None)
    with open("/proc/thread-self/ns/net") as outside:
        assert libc.unshare(_CLONE_NEWNET) == 0
        try:
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            yield
        finally:
            assert libc.setns(outside.fileno(), _CLONE_NEWNET) == 0


@dataclass
class Shell:
    command: str


@dataclass
class Tool:
    name: str
    arguments: dict
    server: str | None = None


def tool_results(request):
    """What the CLI has sent back so far in this conversation, as text."""
    if "input" in request.body:
        found = [item["output"] for item in request.body["input"] if "output" in item]
    else:
        contents = [message["content"] for message in request.body["messages"]]
        blocks = [block for content in contents if isinstance(content, list) for block in content]
        found = [block["content"] for block in blocks if block["type"] == "tool_result"]
    return [result if isinstance(result, str) else json.dumps(result) for result in found]


def steps(*planned):
    """A script: each step is a Shell or a Tool, and the last a verdict or prose."""
    return lambda request: reply(
        request, planned[min(len(tool_results(request)), len(planned) - 1)]
    )


def reply(request, step):
    events = (_for_codex if "input" in request.body else _for_claude)(request, step)
    body = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
    return Raw(200, body, {"content-type": "text/event-stream"})


def _for_claude(request, step):
    if isinstance(step, Shell):
        step = Tool("Bash", {"command": step.command})
    elif isinstance(step, dict):
        step = Tool("StructuredOutput", step)
    if isinstance(step, Tool):
        name = f"mcp__{step.server}__{step.name}" if step.server else step.name
        block = {"type": "tool_use", "id": f"toolu_{request.number}", "name": name, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(step.arguments)}
    else:
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": step}
    usage = {"input_tokens": 60, "cache_read_input_tokens": 40, "output_tokens": 1}
    message = {"id": f"msg_{request.number}", "role": "assistant", "content": [], "usage": usage}
    stop = "tool_use" if isinstance(step, Tool) else "end_turn"
    return [
        {"type": "message_start", "message": {**message, "model": request.body["model"]}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 10}},
        {"type": "message_stop"},
    ]


def _for_codex(request, step):
    if isinstance(step, Shell):
        step = Tool("exec_command", {"cmd": step.command})
    if isinstance(step, Tool):
        item = {
            "type": "function_call",
            "call_id": f"call_{request.number}",
            "name": step.name,
            "arguments": json.dumps(step.arguments),
            **({"namespace": f"mcp__{step.server}"} if step.server else {}),
        }
    else:
        text = {"type": "output_text", "text": step if isinstance(step, str) else json.dumps(step)}
        item = {"type": "message", "role": "assistant", "content": [text]}
    usage = {
        "input_tokens": 100,
        "input_tokens_details": {"cached_tokens": 40},
        "output_tokens": 10,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": 110,
    }
    response = {"id": f"resp_{request.number}"}
    return [
        {"type": "response.created", "response": response},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {**response, "usage": usage}},
    ]


def put_on_path(task, name):
    script = (REPOSITORY / "tests/support/scripted_cli.py").read_text()
    write_files(task.folder, {f"bin/{name}": f"#!{sys.executable} -IS\n{script}"})
    (task.folder / "bin" / name).chmod(0o755)
    task.env["PATH"] = os.pathsep.join([str(task.folder / "bin"), os.defpath])


def answer(verdict, **more):
    return Raw(200, {"final_output": json.dumps(verdict), **more})


def agent_file(agent, settings="", criteria=("The work is good",)):
    listed = "".join(f"[[criterion]]\ndescription = {json.dumps(text)}\n" for text in criteria)
    return f'[judge]\njudge = "{agent}"\n{settings}\n{listed}'


def stdio_server(*arguments):
    """A `[[judge.mcp_servers]]` table for support/mcp_server.py."""
    script = os.path.join(os.path.dirname(__file__), "mcp_server.py")
    return (
        f'[[judge.mcp_servers]]\nname = "own"\ntransport = "stdio"\n'
        f"command = {json.dumps(sys.executable)}\nargs = {json.dumps(['-I', script, *arguments])}\n"
    )
