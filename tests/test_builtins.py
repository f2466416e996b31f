"""The built-ins on files, with workspaces that are careless or hostile."""

import io
import json
import os
import resource
import sqlite3
import struct
import zlib

import openpyxl
import pytest
from PIL import Image

BOM = b"\xef\xbb\xbf"


def grade(task, cases, before="", **options):
    """`cases` maps a call to its value, or to (value, words that the reason must hold)."""
    calls = [f"rk.{call[:-1]}, name='{number}')" for number, call in enumerate(cases)]
    graded = task.checks(before + "\n".join(calls)).run(task.launcher_command(), **options)
    assert graded.rewards is not None, graded.output
    for number, (call, wanted) in enumerate(cases.items()):
        value, *words = wanted if isinstance(wanted, tuple) else (wanted,)
        reason = graded.reason(str(number))
        assert graded.values[str(number)] == pytest.approx(value, abs=1e-4), (call, reason)
        assert value == 1 or reason, call
        for word in words:
            assert word in reason, call
    return graded


def in_little_memory():
    resource.setrlimit(resource.RLIMIT_DATA, (450 << 20, 450 << 20))


def readers(path):
    """Every built-in that reads content."""
    return [
        f"file_contains({path!r}, '')",
        f"file_contains_regex({path!r}, '')",
        f"file_matches({path!r}, '42')",
        f"files_equal({path!r}, '/tests/answer.txt')",
        f"diff_ratio({path!r}, '42')",
        f"json_key_equals({path!r}, 'a', 1)",
        f"json_path_equals({path!r}, 'a', 1)",
        f"csv_cell_equals({path!r}, 0, 0, '42')",
        f"xlsx_cell_equals({path!r}, 'A1', 42)",
        f"sqlite_query_equals({path!r}, 'select 1', 1)",
        f"image_size_equals({path!r}, 1, 1)",
        f"image_similarity({path!r}, {path!r})",
    ]


def test_links_pipes_and_directories(task):
    task.tests({"answer.txt": "42"}).work({"real/a.txt": "42", "folder/x": ""})
    links = {
        "answer": task.tree / "answer.txt",
        "checks": task.tree / "checks.py",
        "tree": task.tree,
        "zero": "/dev/zero",
        "inside": "real/a.txt",
        "shell": "/bin/sh",
        "dangling": "nowhere",
        "loop": "loop",
    }
    for name, target in links.items():
        (task.workspace / name).symlink_to(target)
    os.mkfifo(task.workspace / "fifo")
    causes = {
        "answer": "link into the tests tree",
        "checks": "link into the tests tree",
        "tree/answer.txt": "link into the tests tree",
        "zero": "leads out",
        "fifo": "not a regular file",
        "folder": "a directory",
        "dangling": "does not exist",
        "loop": "",
    }
    cases = {call: (0, cause) for path, cause in causes.items() for call in readers(path)}
    cases |= {
        "file_exists('answer')": 0,
        "file_exists('dangling')": 0,
        "file_not_exists('dangling')": 0,
        "file_exists('shell')": 1,
        "file_matches('inside', '42')": 1,
        "file_matches('/app/inside', '42')": 1,
        "files_equal('inside', '/tests/answer.txt')": 1,
    }
    grade(task, cases)


def test_huge_files_are_searched_in_bounded_memory_or_refused(task):
    for name, size in (("log", 500 << 20), ("sparse", 5 << 30)):
        with open(task.workspace / name, "wb") as file:
            file.seek(size)
            file.write(b"\nthe needle\n")
    cases = {
        "file_contains('log', 'needle')": 1,
        "file_contains_regex('log', r'the \\w+')": 1,
        "file_contains_regex('log', r'^the')": 0,
        "file_matches('log', 'x')": (0, "limit of 256 MiB"),
        "file_contains('sparse', 'needle')": (0, "limit of 2,048 MiB"),
        "json_key_equals('sparse', 'a', 1)": (0, "limit"),
    }
    grade(task, cases, preexec_fn=in_little_memory)


def test_text_as_people_save_it(task):
    clean = "Café report\ntotal: 42\n".encode()
    saved = {"clean": clean, "bom": BOM + clean, "crlf": clean.replace(b"\n", b"\r\n")}
    task.work({**saved, "stray": clean + b"\xff\n", "a.bin": b"\xff\x00 ", "b.bin": b"\xfe\x00 "})
    cases = {"files_equal('a.bin', 'b.bin')": 0, "files_equal('a.bin', 'a.bin')": 1}
    for name in (*saved, "stray"):
        cases[f"file_contains({name!r}, 'report\\ntotal')"] = 1
        cases[f"file_contains_regex({name!r}, r'(?m)\\ACafé report$')"] = 1
    for name in saved:
        cases[f"file_matches({name!r}, {clean.decode()!r})"] = 1
        cases[f"diff_ratio({name!r}, {clean.decode()!r})"] = 1
        cases[f"files_equal({name!r}, 'clean')"] = 1
    cases["file_matches('clean', 'Café report\\ntotal: 43')"] = (0, "-total: 43", "+total: 42")
    grade(task, cases)


def test_an_answer_file_that_a_command_rewrote_gives_no_credit(task):
    task.tests({"answer.txt": "42"}).work({"out.txt": "mine"})
    cases = {
        f"command_succeeds('cp out.txt {task.tree}/answer.txt')": 1,
        "files_equal('out.txt', '/tests/answer.txt')": (0, "was changed"),
    }
    grade(task, cases)


def test_json(task):
    task.work(
        {
            "twice": '{"a": 0, "a": 42}',
            "nan": '{"a": 42, "b": NaN}',
            "deep": "[" * 100_000,
            "flags": '{"a": true, "n": 1, "list": [{"x": true}], "f": 0.30000001, "nil": null}',
            "saved": BOM + '{\r\n"clé": "é"\r\n}\r\n'.encode(),
            "text": '"a"',
        }
    )
    cases = {
        "json_key_equals('twice', 'a', 42)": (0, "duplicate key"),
        "json_key_equals('nan', 'a', 42)": (0, "NaN"),
        "json_key_equals('deep', 'a', 42)": 0,
        "json_key_equals('text', 'a', 42)": (0, "not an object"),
        "json_key_equals('flags', 'a', 1)": (0, "is True, not 1"),
        "json_key_equals('flags', 'n', True)": 0,
        "json_key_equals('flags', 'n', 1.0)": 1,
        "json_key_equals('flags', 'list', [{'x': 1}])": 0,
        "json_path_equals('flags', 'list.0.x', True)": 1,
        "json_path_equals('flags', 'list.1.x', None)": (0, "no '1' at list"),
        "json_key_equals('flags', 'nil', None)": 1,
        "json_key_equals('flags', 'absent', None)": 0,
        "json_key_equals('flags', 'f', 0.3)": 0,
        "json_key_equals('flags', 'f', 0.3, tolerance=1e-8)": 1,
        "json_key_equals('saved', 'clé', 'é')": 1,
    }
    grade(task, cases)


def test_a_parsed_file_is_read_again_when_a_check_changes_it(task):
    """In place, at the same size and with the same time of modification."""
    task.work({"a.json": '{"n": 1}', "b.json": '{"n": 2}'})
    cases = {
        "json_key_equals('a.json', 'n', 1)": 1,
        "command_succeeds('touch -r a.json b.json; cp -p b.json a.json')": 1,
        "json_key_equals('a.json', 'n', 2)": 1,
    }
    grade(task, cases)


def test_csv(task):
    task.work(
        {
            "saved": BOM + "\r\nnom,prix\r\n,\r\n \r\npâté,1\r\n".encode(),
            "wide": f"a,b\n{'x' * 140_000},2\n",
            "semicolons": "name;price\npear;2\n",
            "titled": "Prices\nname,price\npear,2\n",
            "doubled": "name,name\npear,plum\n",
        }
    )
    cases = {
        "csv_cell_equals('saved', 0, 'nom', 'pâté')": 1,
        "csv_cell_equals('saved', 0, 'prix', 1)": 1,
        "csv_cell_equals('saved', 0, 'nom', 'pa\\u0302te\\u0301')": (0, "another Unicode form"),
        "csv_cell_equals('saved', 0, 0, 'nom')": 1,
        "csv_cell_equals('saved', 5, 0, '')": (0, "no cell"),
        "csv_cell_equals('wide', 0, 'b', '2')": 1,
        "csv_cell_equals('semicolons', 0, 'name', 'pear')": (0, "['name;price']"),
        "csv_cell_equals('semicolons', 0, 'name', 'pear', delimiter=';')": 1,
        "csv_cell_equals('titled', 0, 'name', 'pear')": (0, "['Prices']"),
        "csv_cell_equals('doubled', 0, 'name', 'plum')": (0, "2 columns named"),
    }
    grade(task, cases)


def test_workbooks(task):
    book = openpyxl.Workbook()
    for row in ([], ["pâté", 1, True], ["=B2+1"]):
        book.active.append(row)
    book.create_sheet("Other")["A1"] = 2.5
    book.save(task.workspace / "a.xlsx")
    whole = (task.workspace / "a.xlsx").read_bytes()
    task.work({"text.xlsx": "a,b", "cut.xlsx": whole[: len(whole) // 2]})
    cases = {
        "xlsx_cell_equals('a.xlsx', 'A2', 'pâté')": 1,
        "xlsx_cell_equals('a.xlsx', 'b2', 1)": 1,
        "xlsx_cell_equals('a.xlsx', 'C2', 1)": 0,
        "xlsx_cell_equals('a.xlsx', 'A1', None)": 1,
        "xlsx_cell_equals('a.xlsx', 'A3', 2)": (0, "no stored value"),
        "xlsx_cell_equals('a.xlsx', 'A3', None)": (0, "no stored value"),
        "xlsx_cell_equals('a.xlsx', 'A1', 2.5, sheet='Other')": 1,
        "xlsx_cell_equals('a.xlsx', 'A1', 2.5, sheet='other')": (0, "'Other'"),
        "xlsx_cell_equals('text.xlsx', 'A1', 'a')": (0, "cannot be read as a workbook"),
        "xlsx_cell_equals('cut.xlsx', 'A1', None)": (0, "cannot be read as a workbook"),
    }
    grade(task, cases)


def png(width, height, depth, colour_type, rows):
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0)
    pixels = zlib.compress(b"".join(b"\0" + row for row in rows))
    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")
    )


def test_images(task):
    noise = io.BytesIO()
    Image.effect_noise((64, 64), 50).save(noise, "PNG")
    task.work(
        {
            "whole": noise.getvalue(),
            "cut": noise.getvalue()[:1000],
            "vast": png(14_000, 14_000, 1, 0, [bytes(1750)] * 14_000),
            "grey1": png(2, 1, 16, 0, [b"\x10\x00\x20\x00"]),
            "grey2": png(2, 1, 16, 0, [b"\x10\x00\x20\x01"]),
            "rgb1": png(2, 1, 16, 2, [b"\x10\x00" * 6]),
            "rgb2": png(2, 1, 16, 2, [b"\x10\x00" * 5 + b"\x10\x01"]),
            "dark": png(2, 1, 8, 2, [bytes([0, 0, 0, 9, 9, 9])]),
            "darker": png(2, 1, 8, 2, [bytes([0, 0, 0, 9, 7, 9])]),
        }
    )
    cases = {
        "image_size_equals('whole', 64, 64)": 1,
        "image_size_equals('whole', 64, 65)": (0, "(64, 64)"),
        "image_size_equals('cut', 64, 64)": (0, "truncated"),
        "image_size_equals('vast', 14000, 14000)": (0, "limit"),
        "image_similarity('whole', 'dark')": (0, "size"),
        "image_similarity('grey1', 'grey2')": 0.5,
        "image_similarity('rgb1', 'rgb2')": 0.5,
        "image_similarity('dark', 'darker')": (0.5, "1 of 2 pixels"),
        "image_similarity('dark', 'darker', tolerance=2)": 1,
    }
    grade(task, cases)


def test_databases_and_runaway_work(task):
    with sqlite3.connect(task.workspace / "a.db") as database:
        database.executescript("""
            create table t (n); insert into t values (1), (2);
            create view endless as with recursive r(n) as (select 1 union all select n + 1 from r)
                select count(*) from r;
        """)
    writer = sqlite3.connect(task.workspace / "wal.db")
    writer.executescript("pragma journal_mode = wal; create table t (n); insert into t values (7)")
    task.work({"text.db": "not a database, though long enough", "words": "a" * 40 + "!"})
    before = {path: path.read_bytes() for path in task.workspace.iterdir()}
    cases = {
        "sqlite_query_equals('a.db', 'delete from t', None)": 0,
        "sqlite_query_equals('a.db', 'select count(*) from t', 2)": 1,
        "sqlite_query_equals('a.db', 'select * from endless', 1)": (0, "limit of 1 s"),
        "sqlite_query_equals('a.db', 'select * from u', 1)": (0, "no such table"),
        "sqlite_query_equals('absent.db', 'select 1', 1)": (0, "does not exist"),
        "sqlite_query_equals('text.db', 'select * from t', 1)": (0, "not a database"),
        "sqlite_query_equals('wal.db', 'select n from t', 7)": 1,
        r"file_contains_regex('words', r'^(\w+\s?)+$')": (0, "limit of 1 s"),
        r"command_output_matches_regex('cat words', r'^(\w+\s?)+$')": (0, "limit of 1 s"),
    }
    shorter_limits = (
        "from pytest_rewardkit.criteria import database, text\n"
        "database.QUERY_SECONDS = text.REGEX_SECONDS = 1\n"
    )
    grade(task, cases, shorter_limits)
    assert {path: path.read_bytes() for path in task.workspace.iterdir()} == before
    writer.close()


def test_commands(task):
    cases = {
        "command_output_contains('sleep 300 & echo $! > pid; echo started', 'started')": 1,
        "command_succeeds('kill -0 $(cat pid)')": 1,
        "command_succeeds('setsid sleep 300 & echo $! > daemon; sleep 300', timeout=1)": (0, "1 s"),
        "command_output_contains('yes', 'y')": (0, "limit of 64 MiB"),
        "command_succeeds('head -c 1G /dev/zero; head -c 1G /dev/zero >&2', timeout=120)": 1,
        r"""command_output_contains("printf 'a\\377b'; printf '\\377' >&2", 'b')""": 1,
        "command_output_matches('cat', '')": 1,
        "command_succeeds('true', cwd='absent')": (0, "does not exist"),
        "command_succeeds('echo broken >&2; exit 3')": (0, "code 3", "broken"),
        "command_output_matches('echo 42; exit 3', '42')": 1,
        "command_output_matches('echo $GIVEN', 'x', env={'GIVEN': 'x'})": 1,
        "command_succeeds('kill -9 0')": (0, "SIGKILL"),
    }
    grade(task, cases, preexec_fn=in_little_memory)
    for name in ("pid", "daemon"):
        assert not os.path.exists(f"/proc/{(task.workspace / name).read_text().strip()}")


def test_a_judges_key_reaches_a_command_only_when_passed(task, model):
    judge = "[judge]\njudge = 'openai/gpt-4o-mini'\n[[criterion]]\ndescription = 'good'"
    task.tests({"judge.toml": judge}).checks("""
        import os
        rk.command_output_matches("echo $OPENAI_API_KEY", "", name="hidden")
        passed = {"OPENAI_API_KEY": os.environ["OPENAI_API_KEY"]}
        rk.command_output_contains("echo $OPENAI_API_KEY", "sk-", env=passed, name="passed")
        rk.command_output_matches("echo $OPENAI_API_KEY", "", env=passed, name="shown")
    """)
    graded = task.pytest(paths=["checks.py"])
    assert graded.values == {"hidden": 1, "passed": 1, "shown": 0}
    assert model.env["OPENAI_API_KEY"] not in graded.output + json.dumps(graded.details)


SERVER = """
import http.server, sys, time
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response({"/moved": 302, "/gone": 404, "/loop": 302}.get(self.path, 200))
        self.send_header("Location", "/loop" if self.path == "/loop" else "/")
        self.end_headers()
        self.wfile.write(b"hello \\xff")
        while self.path in ("/trickle", "/flood"):
            self.wfile.write(b"." if self.path == "/trickle" else bytes(1 << 20))
            time.sleep(0.1 if self.path == "/trickle" else 0)
server = http.server.ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler)
open("ready", "w")
server.serve_forever()
"""


def test_http_against_a_server_that_a_command_started(task, unused_tcp_port):
    task.work({"server.py": SERVER})
    url = f"http://127.0.0.1:{unused_tcp_port}"
    start = f"python server.py {unused_tcp_port} & until [ -e ready ]; do sleep 0.05; done"
    cases = {
        f"http_status_equals('{url}/early')": (0, "refused"),
        f"command_succeeds('{start}')": 1,
        f"http_status_equals('{url}/moved', 302)": 1,
        f"http_status_equals('{url}/moved')": 1,
        f"http_status_equals('{url}/gone')": (0, "404"),
        f"http_status_equals('{url}/loop')": (0, "redirects"),
        f"http_response_contains('{url}/gone', 'hello')": 1,
        f"http_response_contains('{url}/trickle', 'hello', timeout=1)": (0, "limit of 1 s"),
        f"http_response_contains('{url}/flood', 'hello', timeout=60)": (0, "limit of 64 MiB"),
    }
    grade(task, cases)
