"""Documents, images and trajectories, made by the libraries that people make them with."""

import io
import json
import random


def _saved(save):
    save(stream := io.BytesIO())
    return stream.getvalue()


def pdf(*pages):
    from reportlab.pdfgen.canvas import Canvas

    def save(stream):
        canvas = Canvas(stream)
        for page in pages:
            for number, line in enumerate(page.splitlines()):
                canvas.drawString(40, 800 - 15 * number, line)
            canvas.showPage()
        canvas.save()

    return _saved(save)


def docx(text):
    from docx import Document

    (document := Document()).add_paragraph(text)
    return _saved(document.save)


def xlsx(*rows):
    from openpyxl import Workbook

    book = Workbook()
    for row in rows:
        book.active.append(row)
    return _saved(book.save)


def pptx(title):
    from pptx import Presentation

    deck = Presentation()
    deck.slides.add_slide(deck.slide_layouts[0]).shapes.title.text = title
    return _saved(deck.save)


def image(size=(40, 30), colour="red", format="PNG", **options):
    from PIL import Image

    return _saved(lambda stream: Image.new("RGB", size, colour).save(stream, format, **options))


def prose(characters, seed=1):
    words = "the report finds that revenue rose while costs fell in each of four regions".split()  # noqa: SIM905
    chance = random.Random(seed)
    lines = (" ".join(chance.choices(words, k=14)) for _ in range(characters // 50 + 1))
    return "\n".join(lines)[:characters]


def step(message="", tool=None, result="done", arguments=None, **fields):
    """An agent's step in ATIF, which calls `tool` if one is given."""
    if tool:
        call = {"tool_call_id": "c1", "function_name": tool, "arguments": arguments or {}}
        results = [{"source_call_id": "c1", "content": result}]
        fields = {"tool_calls": [call], "observation": {"results": results}, **fields}
    return {"source": "agent", "message": message, **fields}


def run(*steps, version="1.8", **fields):
    return {
        "schema_version": f"ATIF-v{version}",
        "session_id": "session",
        "agent": {"name": "tester", "version": "1"},
        "steps": [{"step_id": number, **one} for number, one in enumerate(steps, 1)],
        **fields,
    }


def long_run(megabytes):
    """As JSON. Each step has 2 KB."""
    output = prose(1750)
    steps = (step(f"Step {n}", "Bash", output, {"n": n}) for n in range(int(megabytes * 500)))
    return json.dumps(run(*steps))
