"""Turn an smi tool's output into records, each a mapping from a column's name to its text.

Nothing here knows what a column means. Output that is not in the expected format gives no records.
"""

import csv
import json
import re
from collections.abc import Iterator
from itertools import chain, takewhile

from orchestrator.devices.vendor import Listing

Record = dict[str, str]

MAX_LINE_CHARACTERS = 1000
_MAX_HEADER_LINES = 4
_JSON_START = re.compile(r'\{\s*"')
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"?(\s*+(?="))?', re.DOTALL)
_RULE = re.compile(r"[+|=\- ]*+|=+ .* =+")
# Words are one column's while a single blank, or a slash between two numbers, is all that parts them.
_PHRASE = re.compile(r"\S(?:(?<=\d) *+/ ?(?=\d)|(?<=[BW]) *+/ *+(?=\d)| ?\S)*+")


def read_records(listing: Listing, output: str, *, one_line_each: bool = False) -> Iterator[Record]:
    """`one_line_each` is for a table of processes, whose header may have more lines than a record."""
    if listing.format == "json":
        return _read_json(output, listing.records)
    lines = [line for line in output.splitlines() if len(line) <= MAX_LINE_CHARACTERS]
    if listing.format == "csv":
        return _read_csv(lines, listing.columns, listing.records)
    if listing.format == "table":
        return _read_table(lines, listing.records, one_line_each)
    return (match.groupdict("") for match in re.finditer(listing.records, "\n".join(lines)))


def _read_csv(lines: list[str], columns: tuple[str, ...], header: str) -> Iterator[Record]:
    """A line with another number of cells is one of their warnings."""
    for line in lines:
        cells = tuple(cell.strip() for cell in next(csv.reader([line], skipinitialspace=True)))
        if not columns and len(cells) > 1 and re.search(header, line):
            columns = cells
        elif len(cells) == len(columns):
            yield dict(zip(columns, cells, strict=True))


def _read_json(output: str, holders: str) -> Iterator[Record]:
    """Nested keys are joined by dots. A record also has `key`, its holder's name, and all that lies outside records."""
    start = _JSON_START.search(output)
    if not start:
        return
    # Some versions of hy-smi leave out the comma between two members.
    mended = _JSON_STRING.sub(lambda match: match[0] + ("" if match[1] is None else ","), output[start.start() :])
    try:
        document, _ = json.JSONDecoder(strict=False, parse_int=str, parse_float=str).raw_decode(mended)
    except (ValueError, RecursionError):
        return
    inside = {key: value for key, value in document.items() if re.fullmatch(holders, key)}
    outside = dict(list(_flatten({key: value for key, value in document.items() if key not in inside}))[:100])
    for key, value in inside.items():
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, dict):
                yield {**outside, "key": key, **dict(_flatten(item))}


def _flatten(value: dict[str, object], prefix: str = "", depth: int = 4) -> Iterator[tuple[str, str]]:
    for key, item in value.items():
        if isinstance(item, str):
            yield prefix + key.strip(), item.strip()
        elif isinstance(item, dict) and depth:
            yield from _flatten(item, f"{prefix}{key.strip()}.", depth - 1)


def _read_table(lines: list[str], first_header_line: str, one_line_each: bool) -> Iterator[Record]:
    """A card takes as many lines as the header, and each of its lines is read by the header's matching line."""
    start = next((number for number, line in enumerate(lines) if re.search(first_header_line, line.strip())), None)
    if start is None:
        return
    following = lines[start + 1 : start + _MAX_HEADER_LINES]
    header = [lines[start], *takewhile(lambda line: not _is_rule(line) and not _starts_with_number(line), following)]
    rows = lines[start + len(header) :]
    if one_line_each:
        yield from (dict(_read_row(header[0], row)) for row in rows if _starts_with_number(row))
        return
    for group in takewhile(lambda group: _starts_with_number(group[0]), _groups(rows, len(header))):
        yield dict(chain.from_iterable(map(_read_row, header, group)))


def _groups(rows: list[str], size: int) -> Iterator[list[str]]:
    group: list[str] = []
    for row in filter(str.strip, [*rows, "-"]):
        if group and (len(group) == size or _is_rule(row)):
            yield group
            group = []
        if not _is_rule(row):
            group.append(row)


def _is_rule(line: str) -> bool:
    return _RULE.fullmatch(line.strip()) is not None


def _starts_with_number(line: str) -> bool:
    return re.match(r"[|\s]*+\d+(\s|\||$)", line) is not None


def _read_row(header: str, row: str) -> Iterator[tuple[str, str]]:
    if header.count("|") != row.count("|"):
        # A bar in a process's command line. The columns before it still line up.
        row = row.replace("|", " ") if "|" not in header else "|".join(row.split("|")[: header.count("|") + 1])
    for header_cell, cell in zip(header.split("|"), row.split("|"), strict=False):
        names, values = list(_PHRASE.finditer(header_cell)), list(_PHRASE.finditer(cell))
        if len(names) == len(values):
            yield from ((name[0], value[0]) for name, value in zip(names, values, strict=True))
        elif names:
            yield from _by_position(names, values).items()


def _by_position(names: list[re.Match[str]], values: list[re.Match[str]]) -> Record:
    """Gives each value to the name above it, for a cell where one is blank or has blanks within."""
    record: Record = {}
    place = 0
    for value in values:
        while place + 1 < len(names) and _gap(names[place + 1], value) < _gap(names[place], value):
            place += 1
        name = names[place][0]
        record[name] = f"{record.get(name, '')} {value[0]}".strip()
    return record


def _gap(one: re.Match[str], other: re.Match[str]) -> int:
    """Negative where they overlap."""
    return max(one.start(), other.start()) - min(one.end(), other.end())
