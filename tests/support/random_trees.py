"""Seeded random trees of independent criteria, in the format that we share with the peer."""

import json
import random
import sqlite3

import openpyxl
from PIL import Image

from support.task import IMPORTS, write_files

MODES = ["weighted-mean", "weighted-sum", "all-pass", "any-pass", "required-pass", "threshold"]
# No mean of these trees is this close to one of these: the peer rounds before it compares.
THRESHOLDS = [0.2713, 0.5119, 0.8317]
SCALES = [
    "",
    'type = "binary"',
    'type = "likert"',
    'type = "likert"\npoints = 3',
    'type = "numeric"',
    'type = "numeric"\nmin = 0\nmax = 8',
    'type = "rubric"\nlevels = ["poor", "fair", "good"]',
]


def fill_workspace(workspace):
    def step(number, *tools):
        calls = [{"tool_call_id": name, "function_name": name, "arguments": {}} for name in tools]
        return {"step_id": number, "source": "agent", "message": "working", "tool_calls": calls}

    steps = [step(1, "Read", "Bash"), step(2, "Bash"), step(3)]
    agent = {"name": "scripted", "version": "1"}
    write_files(
        workspace,
        {
            "a.txt": "alpha beta\ngamma 42\n",
            "same.txt": "  alpha beta\ngamma 42",
            "sub/b.txt": "héllo",
            "d.json": json.dumps({"n": 3, "s": "x", "deep": {"list": [5, {"k": [2.5]}]}}),
            "t.csv": 'name,price\npear,2\n"a,b",3\n',
            "run.json": json.dumps({"schema_version": "ATIF-v1.6", "agent": agent, "steps": steps}),
        },
    )
    with sqlite3.connect(workspace / "s.db") as database:
        database.executescript("create table t (n, s); insert into t values (2, 'x'), (5, 'y')")
    book = openpyxl.Workbook()
    book.active.append(["x", 7])
    book.create_sheet("Two").append([2.5])
    book.save(workspace / "w.xlsx")
    image = Image.new("RGB", (4, 2))
    image.save(workspace / "p.png")
    image.putpixel((0, 0), (9, 9, 9))
    image.save(workspace / "q.png")
    image.resize((2, 2)).save(workspace / "r.png")


def built_ins(workspace, url):
    """By name, the choices for each argument."""
    texts = ["a.txt", "same.txt", "sub/b.txt", "absent"]
    commands = ["cat a.txt", "echo 42", "echo 42; exit 1", "false", "ls sub"]
    urls, images = [f"{url}/a.txt", f"{url}/absent"], ["p.png", "q.png", "r.png", "absent"]
    run, tools = [str(workspace / "run.json")], ["Bash", "Read", "Write"]
    return {
        "file_exists": [[*texts, "sub"]],
        "file_not_exists": [texts],
        "file_contains": [texts, ["beta", "é", "Beta"]],
        "file_contains_regex": [texts, [r"\d+", "^gamma", "(?i)ALPHA"]],
        "file_matches": [texts, ["alpha beta\ngamma 42", "héllo\n"]],
        "files_equal": [texts, texts],
        "diff_ratio": [texts, ["alpha beta gamma", "hello", "héllo"]],
        "command_succeeds": [commands, [None, "sub"]],
        "command_output_contains": [commands, ["42", "b.txt"]],
        "command_output_matches": [commands, ["42", "b.txt\n", ""]],
        "command_output_matches_regex": [commands, [r"^\d+$", "a"]],
        "json_key_equals": [["d.json", "d.json", "absent"], ["n", "s", "no"], [3, "x", 3.0]],
        "json_path_equals": [["d.json"], ["deep.list.0", "deep.list.1.k", "n.0"], [5, [2.5]]],
        "csv_cell_equals": [["t.csv"], [0, 1, 7], ["name", "price", 0, 1], ["pear", "3", "2"]],
        "xlsx_cell_equals": [["w.xlsx"], ["A1", "B1"], ["x", 7, 2.5], [None, "Two"]],
        "sqlite_query_equals": [["s.db"], ["select sum(n) from t", "select s from t"], [7, "x"]],
        "image_size_equals": [images, [4, 2], [2]],
        "image_similarity": [images, images],
        "http_status_equals": [urls, [200, 404]],
        "http_response_contains": [urls, ["gamma", "delta"]],
        "trajectory_tool_used": [tools, [1, 2], run],
        "trajectory_tool_not_used": [tools, run],
        "trajectory_turn_count": [[1, 2, 3], run],
    }


class RandomTree:
    def __init__(self, seed, workspace, url, *, judges, under=""):
        self._chance = random.Random(seed)
        self._built_ins = built_ins(workspace, url)
        self._workspace, self._judges = workspace, judges
        self.files = {}
        self._shared = self._maybe(0.3)
        if self._shared:
            definition = "@criterion(shared=True)\ndef part(workspace, n): return n / 8\n"
            self.files[f"{under}a_shared.py"] = IMPORTS + definition
        self._directory(under, self._chance.choice([0, 0, 1, 1, 2]))

    def _maybe(self, odds):
        return self._chance.random() < odds

    def _directory(self, path, depth):
        chance, inputs, rules = self._chance, [], []
        for number in range(chance.randint(0 if depth else 1, 2)):
            inputs.append(name := f"part{number}")
            if self._judges and self._maybe(0.5):
                self.files[f"{path}{name}.toml"] = self._judge()
                continue
            mode = chance.choice(MODES) if self._maybe(0.5) else None
            self.files[f"{path}{name}.py"] = self._checks(mode == "weighted-sum")
            rules += [f"[scoring.{name}]\n{self._rule(mode)}"] if mode else []
        for number in range(chance.randint(1, 2) if depth else 0):
            inputs.append(name := f"group{number}")
            self._directory(f"{path}{name}/", chance.randrange(depth))
        names = [None] if path else chance.sample(["reward", "soft", "strict"], k=2)
        for name in (name for name in names if self._maybe(0.6)):
            mode = chance.choice(MODES)
            weights = ", ".join(
                f"{key} = {self._weight(mode == 'weighted-sum')}"
                for key in inputs
                if self._maybe(0.5)
            )
            named = f'name = "{name}"\n' if name else ""
            rules.append(f"[[reward]]\n{named}{self._rule(mode)}weights = {{ {weights} }}\n")
        if rules:
            self.files[f"{path}reward.toml"] = "\n".join(rules)

    def _rule(self, mode):
        threshold = f"threshold = {self._chance.choice(THRESHOLDS)}\n"
        return f'aggregation = "{mode}"\n{threshold if mode == "threshold" else ""}'

    def _weight(self, signed):
        return self._chance.choice([0.5, 1.0, 2.0, 3.0, *([-1.0, -0.5] if signed else [])])

    def _checks(self, signed):
        chance, lines = self._chance, [IMPORTS]
        for number in range(chance.randint(1, 4)):
            if self._maybe(0.25):
                value = chance.choice([True, False, 1, 0.25, {"score": 0.5, "reasoning": "half"}])
                lines.append(f"@criterion\ndef own{number}(workspace): return {value!r}")
                continue
            name = chance.choice(sorted(self._built_ins))
            arguments = [repr(chance.choice(choices)) for choices in self._built_ins[name]]
            if self._shared and self._maybe(0.3):
                name, arguments = "part", [str(chance.randint(0, 8))]
            arguments += [f"weight={self._weight(signed)}"] if self._maybe(0.5) else []
            arguments += [f"name='named{number}'"] if self._maybe(0.3) else []
            lines.append(f"rk.{name}({', '.join(arguments)})")
        return "\n".join(lines) + "\n"

    def _judge(self):
        chance = self._chance
        mode = chance.choice(MODES) if self._maybe(0.5) else None
        lines = [
            '[judge]\njudge = "openai/gpt-5"',
            f'files = ["{self._workspace}/a.txt"]',
            f'mode = "{chance.choice(["batched", "individual"])}"',
            f"weight = {self._weight(False)}",
            f"[scoring]\n{self._rule(mode)}" if mode else "",
        ]
        for number in range(chance.randint(1, 3)):
            scale = chance.choice(SCALES)
            answer = chance.choice(["yes", "no"]) if scale in SCALES[:2] else chance.choice("12")
            answer = "0.25" if scale == SCALES[4] else answer
            lines += [
                f'[[criterion]]\ndescription = "Point {number}, scripted as <{number}={answer}>"',
                f'name = "point_{number}"' if self._maybe(0.5) else "",
                scale,
                f"weight = {self._weight(mode == 'weighted-sum')}",
                "negate = true" if self._maybe(0.2) else "",
                "optional = true" if number and mode == "required-pass" else "",
            ]
        return "\n".join(lines) + "\n"
