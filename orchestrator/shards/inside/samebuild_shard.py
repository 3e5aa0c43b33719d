"""The pytest plugin of a shard: it deselects the other shards' tests, and notes in the ledger which ones ran.

It runs under the image's Python and pytest, which may be old. PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import heapq
import json
import os
import uuid
import zlib
from collections.abc import Generator, Iterable
from pathlib import Path
from typing import Any

import pytest

_FOLDER = Path(__file__).parent
_SHARD = "SAMEBUILD_SPLIT"
_CALL = "SAMEBUILD_SPLIT_CALL"
_NOT_INHERITED = (_SHARD, _CALL, "GTEST_TOTAL_SHARDS", "GTEST_SHARD_INDEX", "GTEST_SHARD_STATUS_FILE")
# With these, a test is skipped or fails unless its neighbours ran first.
_MARKS_OF_ORDER = frozenset({"dependency", "depends", "incremental", "order", "run"})


def pytest_configure(config: Any) -> None:
    # `--last-failed` already runs only what failed in this shard.
    if _SHARD in os.environ and not config.getoption("collectonly") and not config.getoption("lf", False):
        config.pluginmanager.register(Splitter(config))


def share(weights: dict[str, float], index: int, count: int) -> set[str]:
    """The longest first, each to the shard with the least so far. The order of collection plays no part."""
    # Or in a script with many small calls, shard 0 would get the first test of each.
    first = zlib.crc32(ascii(min(weights, default="")).encode())
    loads, mine = [(0.0, shard) for shard in range(count)], set()
    for name in sorted(weights, key=lambda name: (-weights[name], name)):
        load, shard = loads[0]
        heapq.heapreplace(loads, (load + weights[name], shard))
        if (first + shard) % count == index:
            mine.add(name)
    return mine


def _group(item: Any) -> str:
    """Tests of one group stay in one shard."""
    for mark in item.iter_markers():
        if mark.name == "xdist_group":
            return f"@{mark.args[0] if mark.args else mark.kwargs.get('name')}"
        if mark.name in _MARKS_OF_ORDER:
            return str(item.nodeid.partition("::")[0])
    return str(item.nodeid)


def _junit_name(node_id: str) -> str:
    address, bracket, parameters = node_id.partition("[")
    path, *names = address.split("::")
    return ".".join([path.rsplit(".py", 1)[0].replace("/", "."), *names]) + bracket + parameters


def _weights(items: list[Any]) -> dict[str, float]:
    rows = (line.split(" ", 1) for line in (_FOLDER / "durations").read_text().splitlines())
    durations = {json.loads(name): float(seconds) for seconds, name in rows}
    last = [durations.get(_junit_name(item.nodeid)) for item in items]
    known = [seconds for seconds in last if seconds is not None]
    usual = sum(sorted(known)) / len(known) if known else 1.0
    weights: dict[str, float] = {}
    for position, item in sorted(enumerate(items), key=lambda pair: pair[1].nodeid):
        group = _group(item)
        weights[group] = weights.get(group, 0.0) + (last[position] or usual)
    return weights


def _rows(letter: str, names: Iterable[str]) -> str:
    return "".join(f"{letter} {json.dumps(name)}\n" for name in names)


class Splitter:
    """Under xdist the workers collect, and the controller hears what ran. Otherwise one process does both."""

    def __init__(self, config: Any) -> None:
        self._index, self._count = map(int, os.environ[_SHARD].split("/"))
        self._is_worker = hasattr(config, "workerinput")
        self._variables = {name: os.environ.get(name) for name in (*_NOT_INHERITED, "PYTEST_PLUGINS")}
        if not self._is_worker:
            os.environ[_CALL] = f"pytest-{uuid.uuid4().hex}"
        self._ledger = _FOLDER / "ledger" / os.environ[_CALL]
        self._ran: set[str] = set()

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection(self, session: Any) -> Generator[None, Any, None]:
        """A runner that a test starts is part of that test, and must not be split again."""
        if not session.config.pluginmanager.has_plugin("dsession"):
            for name in _NOT_INHERITED:
                os.environ.pop(name, None)
            plugins = os.environ.get("PYTEST_PLUGINS", "").split(",")
            os.environ["PYTEST_PLUGINS"] = ",".join(name for name in plugins if name != __name__)
        yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_make_collect_report(self) -> Generator[None, Any, None]:
        """Every shard sees that a whole module is skipped, and the first reports it."""
        report = (yield).get_result()
        if report.skipped and self._index:
            report.outcome, report.longrepr = "passed", None

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, config: Any, items: list[Any]) -> Generator[None, Any, None]:
        yield
        partial = _FOLDER / uuid.uuid4().hex
        partial.write_text(_rows("c", {item.nodeid for item in items}))
        partial.replace(self._ledger.with_suffix(".collected"))
        mine = share(_weights(items), self._index, self._count)
        config.hook.pytest_deselected(items=[item for item in items if _group(item) not in mine])
        items[:] = [item for item in items if _group(item) in mine]

    def pytest_runtest_logreport(self, report: Any) -> None:
        has_outcome = report.when == "call" or not report.passed
        if has_outcome and not self._is_worker and report.nodeid not in self._ran:
            self._ran.add(report.nodeid)
            with self._ledger.open("a") as ledger:  # at once, since the next test may crash the process
                ledger.write(_rows("r", [report.nodeid]))

    def pytest_sessionfinish(self, session: Any) -> None:
        collected = self._ledger.with_suffix(".collected")
        if session.exitstatus == 5 and collected.exists() and collected.stat().st_size:
            session.exitstatus = 0  # "no tests", but only because the other shards have them all

    def pytest_unconfigure(self) -> None:
        """For a script that calls `pytest.main` again."""
        for name, value in self._variables.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
