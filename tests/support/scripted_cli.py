"""Stands in for fx, by its recorded contract. It reports to SCRIPT_URL, and does as it is told."""

import http.client
import json
import os
import subprocess
import sys
from pathlib import Path

home, arguments = Path.home(), sys.argv[1:]
if arguments == ["--version"]:
    print("fx 1.2.3")
elif arguments == ["usage", "--json"]:
    print((home / "spent").read_text())
else:
    run = {
        "arguments": arguments,
        "prompt": sys.stdin.read(),
        "cwd": os.getcwd(),
        "env": dict(os.environ),
        "home": {
            str(file.relative_to(home)): file.read_text()
            for file in home.rglob("*")
            if file.is_file()
        },
    }
    connection = http.client.HTTPConnection(os.environ["SCRIPT_URL"].removeprefix("http://"))
    connection.request("POST", "/", json.dumps(run))
    told = json.load(connection.getresponse())
    ran = subprocess.run(told.pop("shell", ""), shell=True, capture_output=True, text=True)
    spent = {"completeness": told.pop("completeness", "complete"), "totals": {"spend": 0.25}}
    (home / "spent").write_text(json.dumps(spent))
    result = {
        "final_output": "",
        "exit_code": 0,
        "error": None,
        "model": "vendor/model",
        "usage": {"input_tokens": 100, "output_tokens": 10},
        "tool_calls": [{"name": "shell", "output": ran.stdout}],
    }
    print(json.dumps(result | told))
    sys.exit(told.get("exit_code", 0))
