"""Users' text in Markdown: it renders as written, and on GitHub and GitLab it links nothing and notifies nobody."""

import re
from collections.abc import Iterable, Sequence

from orchestrator.report.wording import plain

LINE_CHARACTERS = 400
# An underscore inside a word, as in sm_90, means nothing to Markdown.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")
# A person, an issue, a merge request, a milestone, an emoji, an address. A word joiner, of no width, breaks each.
_REFERENCE = re.compile(r"""@(?=\w)|[#!](?=\d)|%(?=[\w"])|(?<![\w:]):(?=[\w+-]+:)|:(?=//)|\b[wW]{3}(?=\.)""")


def as_text(text: str) -> str:
    return _REFERENCE.sub("\\g<0>\u2060", _MARKUP.sub(r"\\\g<0>", _one_line(text)))


def as_code(text: str) -> str:
    """For what a reader may copy, such as a test's name. Not for a table's cell, which a bar would end."""
    line = _one_line(text)
    fence = "`" * (1 + max(map(len, re.findall("`+", line)), default=0))
    return f"{fence} {line} {fence}" if "`" in line or not line else f"`{line}`"


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    """The cells are Markdown already."""
    return [f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *rows)]


def _one_line(text: str) -> str:
    line = " ".join(plain(text).split())
    return f"{line[:LINE_CHARACTERS]}…" if len(line) > LINE_CHARACTERS else line
