"""A phase's log as a page beside it: coloured, with numbered lines, and of a bounded size whatever the log's."""

import re
from collections.abc import Iterator
from html import escape
from pathlib import Path
from typing import NamedTuple

from markupsafe import Markup

from orchestrator.report.colours import Pen, coloured
from orchestrator.report.rendering import render
from orchestrator.results.logs import Excerpt, excerpt
from orchestrator.results.record import EntryResult, Phase, Run

SHOWN_BYTES = 4 << 20
SHOWN_LINES = 40_000
_BLOCK_LINES = 400
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class LineBlock(NamedTuple):
    """Lines that the browser lays out together, and only once they come into view."""

    left_out_before: int
    lines: int
    html: Markup


def page_name(log: str) -> str:
    return f"{log}.html"


def log_page(log: Path, run: Run, entry: EntryResult, phase: Phase) -> str:
    """Raises OSError if the log cannot be read."""
    shown = excerpt(log, around_line=phase.first_error_line, max_bytes=SHOWN_BYTES, max_lines=SHOWN_LINES)
    size_bytes = log.stat().st_size
    return render(
        "log",
        run=run,
        entry=entry,
        phase=phase,
        raw=log.name,
        root="../" * (phase.log or "").count("/"),
        size_bytes=size_bytes,
        total_lines=shown.total_lines,
        is_cut=size_bytes > SHOWN_BYTES or shown.total_lines > len(shown.lines),
        blocks=_blocks(shown),
    )


def _blocks(shown: Excerpt) -> Iterator[LineBlock]:
    texts = b"\n".join(shown.lines.values()).decode(errors="replace").split("\n") if shown.lines else []
    block: list[str] = []
    pen = no_pen = Pen()
    previous = left_out = 0
    for number, text in zip(shown.lines, texts, strict=True):
        if gap := number - previous - 1:
            pen = no_pen
        if gap or len(block) == _BLOCK_LINES:
            yield LineBlock(left_out, len(block), Markup("".join(block)))
            block, left_out = [], gap
        if pen != no_pen or _CONTROL.search(text):
            html, pen = coloured(text, pen)
        else:
            html = escape(text, quote=False)
        block.append(f'<p id="L{number}"><a href="#L{number}">{number}</a>{html}</p>\n')
        previous = number
    yield LineBlock(left_out, len(block), Markup("".join(block)))
