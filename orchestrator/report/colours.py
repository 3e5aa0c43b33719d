"""A terminal's colours as HTML."""

import re
from functools import lru_cache
from html import escape
from itertools import islice
from typing import NamedTuple

from orchestrator.results.logs import ESCAPE

_STYLE_CODES = re.compile(r"\x1b\[([0-9;:]{0,64})m")
_CUBE_LEVELS = (0, 95, 135, 175, 215, 255)


class Pen(NamedTuple):
    """The style in force. Colours are CSS values; the first sixteen are the page's own, which suit its background."""

    colour: str = ""
    background: str = ""
    bold: bool = False
    faint: bool = False
    underlined: bool = False


def coloured(line: str, pen: Pen) -> tuple[str, Pen]:
    """One line as HTML, and the pen that the next line starts with. Other control sequences are dropped."""
    parts: list[str] = []
    for position, piece in enumerate(_STYLE_CODES.split(line.rstrip("\r"))):
        if position % 2:
            pen = _changed(pen, piece)
            continue
        _, returned, text = piece.rpartition("\r")
        if returned:  # a progress bar draws over itself
            parts.clear()
        if text := escape(ESCAPE.sub("", text), quote=False):
            parts.append(f'<span style="{style}">{text}</span>' if (style := _style(pen)) else text)
    return "".join(parts), pen


@lru_cache(1024)
def _style(pen: Pen) -> str:
    rules = {
        f"color:{pen.colour}": pen.colour,
        f"background:color-mix(in srgb,{pen.background} 25%,transparent)": pen.background,
        "font-weight:700": pen.bold,
        "opacity:.7": pen.faint,
        "text-decoration:underline": pen.underlined,
    }
    return ";".join(rule for rule, applies in rules.items() if applies)


@lru_cache(1024)
def _changed(pen: Pen, codes: str) -> Pen:
    numbers = iter(int(code or 0) for code in re.split("::?|;", codes))
    for code in numbers:
        if code == 0:
            pen = Pen()
        elif code in (1, 2, 22):
            pen = pen._replace(bold=code == 1, faint=code == 2)
        elif code in (4, 24):
            pen = pen._replace(underlined=code == 4)
        elif code // 10 in (3, 4, 9, 10):
            if code in (38, 48):
                colour = _numbered(next(numbers, 0)) if next(numbers, 5) == 5 else _rgb(*islice(numbers, 3))
            else:
                colour = _numbered(code % 10) if code % 10 < 8 else ""
            pen = pen._replace(colour=colour) if code // 10 in (3, 9) else pen._replace(background=colour)
    return pen


def _numbered(number: int) -> str:
    """One of xterm's 256: sixteen named ones, a cube of six levels, and a ramp of greys."""
    if number < 16:
        return f"var(--c{number % 8})"
    if number < 232:
        return _rgb(*(_CUBE_LEVELS[(number - 16) // step % 6] for step in (36, 6, 1)))
    return _rgb(*[8 + 10 * (number - 232)] * 3)


def _rgb(red: int = 0, green: int = 0, blue: int = 0) -> str:
    # Chosen for an unknown background, so it is drawn toward the page's text colour to stay readable.
    return f"color-mix(in srgb,rgb({red} {green} {blue}) 60%,var(--text))"
