"""The shell that is a container's first process, and the one way to run anything in it.

Both engines start `sh` reading from a stream that samebuild holds. That gives them the same guarantees: the
container ends when the stream does, even if samebuild is killed; nothing that is sent shows in a command line or
in the engine's records; and a script can be stopped while its files stay readable.
"""

import shlex
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from threading import Event
from typing import Protocol

from orchestrator.errors import CancelledError, EngineError

COMMAND = ("/bin/sh", "-s")
_POLL_SECONDS = 0.05
_START_SECONDS = 120
_STOP_SECONDS = 30
_CAPTURE_LIMIT_BYTES = 64 << 20

# `kill -1` is safe only inside a PID namespace of our own, which being process 1 proves.
_GREETING = """[ $$ = 1 ] || {{ echo 'the shell is not process 1'; exit 1; }}
exec 9<&0 2>/dev/null
while read -r key _ id _; do case $key in Uid:|Gid:) printf '%s ' "$id";; esac; done </proc/1/status
printf '\\001{marker}%03d' 0
"""

# The script runs in the foreground, since a background job would inherit an ignored SIGINT. Meanwhile a watcher holds
# the stream: a line or its end makes it kill all but process 1, again and again in case the script had yet to start.
# The line `:` only interrupts them. Process 1 is told, and then waits until no other than the watcher is left.
_RUN = """{{
interrupted=; trap interrupted=1 USR1
{{ trap '' HUP TERM; while read -r line <&9 && [ "$line" = : ]; do kill -USR1 1; kill -INT -1; done
while :; do kill -9 -1; done; }} >/dev/null &
(exec </dev/null 2>&1 9<&-; eval {script})
status=$?
while [ "$interrupted" ] && (set -- /proc/[0-9]*; [ $# -gt 3 ]); do sleep 0.05; done
kill -9 -1; wait; printf '\\001{marker}%03d' $status
}}
"""

Sink = Callable[[bytes], object]


class Stream(Protocol):
    """The shell's standard input and output."""

    def send(self, data: bytes) -> None: ...

    def receive(self, timeout_seconds: float) -> bytes | None:
        """Some output; None if there was none in time; empty once the shell has ended."""

    def explain_end(self) -> str:
        """Why the shell ended, as far as the engine knows."""


@dataclass(frozen=True)
class Exit:
    exit_code: int
    timed_out: bool = False

    @property
    def ok(self) -> bool:
        return self.exit_code == 0 and not self.timed_out


class Shell:
    """Runs one script at a time. After any exception it is unusable, and its container must be removed."""

    def __init__(self, stream: Stream, *, cancel: Event) -> None:
        self._stream = stream
        self._cancel = cancel
        said = bytearray()
        try:
            self._exchange(_GREETING, "", said.extend, _START_SECONDS)
        except EngineError as error:
            raise EngineError(f"{error} {said.decode(errors='replace')}".strip()) from None
        self.uid, self.gid = map(int, said.split()[-2:])

    def run(self, script: str, sink: Sink, *, timeout_seconds: float, grace_seconds: float = 0) -> Exit:
        """Run a POSIX sh script with no input, passing on its output as it comes. None of its processes outlives it.

        At the timeout they are interrupted, as by Ctrl-C, and those that outlast `grace_seconds` are killed.
        Raises CancelledError if the run is interrupted, and EngineError if the container dies.
        """
        return self._exchange(_RUN, script, sink, timeout_seconds, grace_seconds)

    def capture(self, script: str, *, timeout_seconds: float = 600) -> tuple[Exit, bytes]:
        """Like `run`, for a script of our own whose output is small."""
        output = bytearray()

        def keep(chunk: bytes) -> None:
            if len(output) > _CAPTURE_LIMIT_BYTES:
                raise EngineError(f"a probe printed more than {_CAPTURE_LIMIT_BYTES >> 20} MiB")
            output.extend(chunk)

        return self.run(script, keep, timeout_seconds=timeout_seconds), bytes(output)

    def stop(self) -> None:
        """Kill the running script, if there is one. May be called from another thread."""
        self._send("\n")

    def exit(self) -> None:
        """End the container's processes. Quicker than removing it, which must still follow."""
        deadline = time.monotonic() + _STOP_SECONDS
        self._send("exit 0\n")
        while self._stream.receive(_POLL_SECONDS) != b"":
            if time.monotonic() > deadline:
                raise EngineError("the container does not end; a process may be stuck in a driver")

    def _send(self, text: str) -> None:
        try:
            self._stream.send(text.encode(errors="surrogateescape"))
        except OSError:
            raise EngineError(self._stream.explain_end()) from None

    def _exchange(
        self, template: str, script: str, sink: Sink, timeout_seconds: float, grace_seconds: float = 0
    ) -> Exit:
        nonce = uuid.uuid4().hex
        marker = b"\x01" + nonce.encode()
        try:
            self._send(template.format(script=shlex.quote(script), marker=nonce))
        except EngineError:  # a shell that could not start has said why
            sink(self._stream.receive(_POLL_SECONDS) or b"")
            raise
        deadline = time.monotonic() + timeout_seconds
        stopped_at = None
        pending = b""
        while True:
            now = time.monotonic()
            if self._cancel.is_set():
                sink(pending)
                raise CancelledError("interrupted")
            if now > deadline and grace_seconds and stopped_at is None:
                stopped_at, deadline = now, now + grace_seconds
                self._send(":\n")
            elif now > deadline:
                stopped_at = stopped_at or now
                if now > stopped_at + grace_seconds + _STOP_SECONDS:
                    raise EngineError("the container stopped answering; a process may be stuck in a driver")
                deadline = now + 0.5
                self.stop()
            chunk = self._stream.receive(_POLL_SECONDS)
            if chunk is None:
                continue
            if not chunk:
                sink(pending)
                raise EngineError(self._stream.explain_end())
            pending += chunk
            cut = pending.find(marker)
            if cut < 0:
                cut = pending.rfind(marker[:1], -len(marker))
            output, pending = (pending, b"") if cut < 0 else (pending[:cut], pending[cut:])
            if output:
                sink(output)
            if pending.startswith(marker) and len(pending) >= len(marker) + 3:
                return Exit(int(pending[len(marker) :][:3]), timed_out=stopped_at is not None)
