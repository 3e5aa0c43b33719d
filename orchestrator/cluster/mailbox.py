"""A worker's news for one client, kept until that client asks. Dask's events would stay in the scheduler's memory."""

import asyncio
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from orchestrator.cluster.transfer import Piece
from orchestrator.execute.observer import Observer

MAX_OUTPUT_BYTES = 1 << 20
_DELAY_SECONDS = 0.1
_LONGEST_WAIT_SECONDS = 5


@dataclass(frozen=True)
class News:
    kind: Literal["seated", "doing", "said", "finished"]
    about: str
    """A ticket, or for `doing` and `said` an entry's name."""
    content: Any = None


@dataclass(frozen=True)
class Finished:
    result: str
    """As JSON."""
    files: dict[str, str]
    """Every file of the entry: its sha256, by its path in the run's folder."""
    enclosed: list[Piece]
    """All but the artifacts, if they are small. That saves most entries a request."""


class Mailbox(Observer):
    """Filled from any thread, and emptied in the loop that made it. No build ever waits for a slow client."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._lock = threading.Lock()
        self._news: list[News] = []
        self._output_bytes = 0
        self._cut: set[str] = set()
        self._due = asyncio.Event()
        self._collected_at = time.monotonic()

    @property
    def neglected(self) -> bool:
        """Whether the client has stopped asking, as after Ctrl-Z."""
        return time.monotonic() > self._collected_at + 3 * _LONGEST_WAIT_SECONDS

    def put(self, news: News) -> None:
        """A seat is idle until the client hears of it. Other news waits a moment for company."""
        with self._lock:
            self._news.append(news)
            if news.kind == "seated" or len(self._news) == 1:
                delay_seconds = 0 if news.kind == "seated" else _DELAY_SECONDS
                self._loop.call_soon_threadsafe(self._loop.call_later, delay_seconds, self._announce, self._news)

    def _announce(self, news: list[News]) -> None:
        if news is self._news:  # otherwise it has been collected
            self._due.set()

    def doing(self, name: str, activity: str) -> None:
        self.put(News("doing", name, activity))

    def said(self, name: str, output: bytes) -> None:
        with self._lock:
            if name in self._cut:
                return
            if self._output_bytes > MAX_OUTPUT_BYTES:
                self._cut.add(name)
                output = b"\n[some output is left out here; the log will have it]\n"
            self._output_bytes += len(output)
        self.put(News("said", name, output))

    def wake(self) -> None:
        self._due.set()

    async def collect(self) -> list[News]:
        """Waits a while for some."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._due.wait(), _LONGEST_WAIT_SECONDS)
        with self._lock:
            self._due.clear()
            self._collected_at = time.monotonic()
            news, self._news, self._output_bytes, self._cut = self._news, [], 0, set()
        return news
