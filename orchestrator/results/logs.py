"""Reading a phase's log, which may be far larger than memory, for what went wrong."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

_BLOCK_BYTES = 1 << 20
_LINES_BEFORE, _LINES_AFTER, _LINE_CHARACTERS = 2, 9, 400
_ERROR = re.compile(
    rb"error(?:\[\w+\]| \w+\d)?(?:\x1b\[[0-9;]*[mK])*:|: error|Error:|ERROR:|FAILED"
    rb"|\*\*\*(?:Failed|Exception|Timeout| \[)"
    rb"|fatal +:|undefined reference|: not found|: command not found|Traceback \(most"
    rb"|CMake Error|Segmentation fault|Exception: |\n(?:\x1b\[[0-9;]*m)*E[: ] "
)
# These only say that something failed. The cause is on another line, often dozens further down.
_ANNOUNCEMENT = re.compile(
    rb"error: (?:subprocess-exited-with-error|metadata-generation-failed|failed-wheel-build)"
    rb"|ERROR: Failed (?:building|to build)|Traceback \(most"
    rb"|FAILED: |FAILED(?:\x1b\[[0-9;]*m| )*\[ *\d+%\]|(?<=%\] )FAILED|(?<=%\] \x1b\[31m)FAILED"  # ninja, pytest -v
    rb"|CMake Error at .{0,300}/CMake(?:Test\w+Compiler|DetermineCompilerId)\.cmake"
)
# A search for each of these runs at the speed of memory; the pattern above only looks where one of them is.
_ERROR_WORDS = (
    b"ERROR",
    b"FAILED",
    b"***",
    b"undefined ref",
    b"not found",
    b"Traceback",
    b"Segm",
    b"Exception",
    b"fatal",
    b"\nE",
    b"mE ",
)
_WORD_ERROR = re.compile(rb"rror(?<!-Werror)")  # a verbose build has that flag on every line
ESCAPE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(\x07|\x1b\\)|.)|[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_WARNING = re.compile(r"^(?!.*error).*warning(?: #?[\w-]+)?(?:\x1b\[[0-9;]*[mK])*:.*", re.IGNORECASE | re.MULTILINE)
_NO_NETWORK = (
    b"Temporary failure in name resolution",
    b"Temporary failure resolving",
    b"Could not resolve host",
    b"Couldn't resolve host",
    b"Could not resolve proxy",
    b"Name or service not known",
    b"Network is unreachable",
    b"unable to resolve host",
    b"Failed to establish a new connection",
    b"EAI_AGAIN",
    b"bad address '",
    b"dns error",
)
_DISK_FULL = (b"No space left on device", b"Disk quota exceeded")


def plain(line: bytes, *, whole: bool = False) -> str:
    """One line as a terminal would leave it, without colours; cut short unless `whole`."""
    limit = len(line) if whole else _LINE_CHARACTERS
    text = line.rstrip(b"\r\n").rpartition(b"\r")[2][: 4 * limit].decode(errors="replace")
    return ESCAPE.sub("", text)[:limit]


def _blocks(log: Path) -> Iterator[bytes]:
    """Whole lines, unless one is longer than a block."""
    with log.open("rb") as file:
        while block := file.read(_BLOCK_BYTES):
            yield block + file.readline(_BLOCK_BYTES)


def first_errors(log: Path) -> tuple[list[str], int | None]:
    """The lines around the first error, and its line number; or the last lines and None, if none looks like one.

    A line that only announces a failure, as pip's first one does, gives way to a later one that names a cause.
    """
    return _around_error(log, causes_only=True) or _around_error(log, causes_only=False) or (_last_lines(log), None)


def _may_hold_an_error(block: bytes) -> bool:
    return bool(_WORD_ERROR.search(block)) or any(word in block for word in _ERROR_WORDS)


def _around_error(log: Path, *, causes_only: bool) -> tuple[list[str], int] | None:
    lines_before, previous = 0, b""
    blocks = _blocks(log)
    for block in blocks:
        for match in _ERROR.finditer(block) if _may_hold_an_error(block) else ():
            if causes_only and _ANNOUNCEMENT.match(block, match.start()):
                continue
            start = block.rfind(b"\n", 0, match.end()) + 1
            before = (previous + block[:start]).rsplit(b"\n", _LINES_BEFORE + 1)[-_LINES_BEFORE - 1 : -1]
            after = (block[start:] + next(blocks, b"")).rstrip().split(b"\n", _LINES_AFTER + 1)[: _LINES_AFTER + 1]
            return list(map(plain, before + after)), lines_before + block.count(b"\n", 0, start) + 1
        lines_before, previous = lines_before + block.count(b"\n"), block
    return None


class Excerpt(NamedTuple):
    lines: dict[int, bytes]
    """By number, in order. Of a line that is longer than the excerpt may be, only a part."""
    total_lines: int


def excerpt(log: Path, *, around_line: int | None, max_bytes: int, max_lines: int) -> Excerpt:
    """All of a log within the limits. Of a larger one, the start, the end and what is around one line."""
    with log.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        if size <= max_bytes and len(whole := _split(file.read(size))) <= max_lines:
            return Excerpt(dict(enumerate(whole, 1)), len(whole))
        share_bytes, share_lines = max_bytes // 8, max_lines // 8
        total, offset = _count_lines(file, around_line or 1)

        def following(start: int, number: int) -> dict[int, bytes]:
            found = _split(os.pread(file.fileno(), share_bytes, start))
            whole_ones = found if start + share_bytes >= size else found[:-1] or found
            return dict(enumerate(whole_ones[:share_lines], number))

        def preceding(end: int, number: int) -> dict[int, bytes]:
            found = _split(os.pread(file.fileno(), min(share_bytes, end), max(end - share_bytes, 0)))
            kept = (found if end <= share_bytes else found[1:] or found)[-share_lines:]
            return dict(enumerate(kept, number - len(kept)))

        lines = preceding(size, total + 1)
        if around_line and around_line <= total:
            lines |= preceding(offset, around_line) | following(offset, around_line)
        return Excerpt(dict(sorted((lines | following(0, 1)).items())), total)


def _split(content: bytes) -> list[bytes]:
    return content.removesuffix(b"\n").split(b"\n") if content else []


def _count_lines(file: BinaryIO, wanted: int) -> tuple[int, int]:
    """The number of lines, and the offset at which the wanted one starts."""
    ended, offset, last = 0, 0, b"\n"
    file.seek(0)
    while block := file.read(_BLOCK_BYTES):
        here = block.count(b"\n")
        if ended < wanted - 1 <= ended + here:
            offset = file.tell() - len(block.split(b"\n", wanted - 1 - ended)[-1])
        ended, last = ended + here, block[-1:]
    return ended + (last != b"\n"), offset


def _tail(log: Path) -> bytes:
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - _BLOCK_BYTES))
        return file.read()


def _last_lines(log: Path) -> list[str]:
    tail = _tail(log).rstrip()
    return list(map(plain, tail.rsplit(b"\n", _LINES_AFTER)[-_LINES_AFTER:])) if tail else []


def last_text(log: Path) -> str:
    """The end of the log, without colours."""
    return ESCAPE.sub("", _tail(log).decode(errors="replace"))


def has_match(log: Path, pattern: str) -> bool:
    """Outside the lines that are warnings, which fail nothing."""
    compiled = re.compile(pattern, re.MULTILINE)
    return any(compiled.search(_WARNING.sub("", block.decode(errors="replace"))) for block in _blocks(log))


def _ends_with_any(log: Path, phrases: tuple[bytes, ...]) -> bool:
    tail = _tail(log)
    return any(phrase in tail for phrase in phrases)


def wanted_network(log: Path) -> bool:
    return _ends_with_any(log, _NO_NETWORK)


def met_read_only_files(log: Path) -> bool:
    return _ends_with_any(log, (b"Read-only file system",))


def filled_disk(log: Path) -> bool:
    return _ends_with_any(log, _DISK_FULL)
