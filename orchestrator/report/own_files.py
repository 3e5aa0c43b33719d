"""A project may keep files of its own in its reports folder. Only those that samebuild wrote are ever replaced."""

import os
from itertools import takewhile
from pathlib import Path

from orchestrator.results.runs import LATEST, may_point_latest

PAGE_FILE = "index.html"
_HISTORY_NAMES = (PAGE_FILE, "samebuild-history.html")
_HEAD_BYTES = 1024
_HISTORY_MARKS = (b"<!doctype html>\n", b"default-src 'none'", "<title>History · samebuild</title>\n<style>".encode())


def history_name(reports: Path) -> str | None:
    """The name that the history page has in this folder, or None if the project has taken every one."""
    return next((name for name in _HISTORY_NAMES if _may_write_history(reports / name)), None)


def left_alone(reports: Path) -> dict[str, str]:
    """The project's files that have a name which samebuild would use, each with what follows from that."""
    name = history_name(reports)
    instead = f"the history is in {name}" if name else "there is no history page"
    found = dict.fromkeys(takewhile(lambda each: each != name, _HISTORY_NAMES), instead)
    if not may_point_latest(reports):
        found[LATEST] = "no link leads to the newest run"
    return {taken: f"samebuild did not write it, so it is kept and {result}" for taken, result in found.items()}


def _may_write_history(path: Path) -> bool:
    if not os.path.lexists(path):
        return True
    if path.is_symlink() or not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
    except OSError:
        return False
    return all(mark in head for mark in _HISTORY_MARKS)
