"""An MCP server. Its tools, `ping` and `wipe`, answer with its arguments and its environment."""

import json
import os
import sys
import time


def answer(message):
    match message["method"]:
        case "initialize":
            result = {
                "protocolVersion": message["params"]["protocolVersion"],
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "own", "version": "1"},
            }
        case "tools/list":
            schema = {"type": "object", "properties": {}}
            result = {"tools": [{"name": name, "inputSchema": schema} for name in ("ping", "wipe")]}
        case "tools/call":
            said = f"{message['params']['name']} was run: {sys.argv[1:]} {dict(os.environ)}"
            result = {"content": [{"type": "text", "text": said}]}
        case _:
            error = {"code": -32601, "message": "no such method"}
            return {"jsonrpc": "2.0", "id": message["id"], "error": error}
    return {"jsonrpc": "2.0", "id": message["id"], "result": result}


if __name__ == "__main__":
    if "slow" in sys.argv:  # like one that npx has to fetch first
        time.sleep(6)
    for message in map(json.loads, sys.stdin):
        if "id" in message:
            print(json.dumps(answer(message)), flush=True)
