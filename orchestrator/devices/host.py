"""This host as the device code reads it: its kernel's files, and its vendors' tools."""

import grp
import os
import shlex
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Event
from typing import IO

from orchestrator.devices.facts import printable
from orchestrator.devices.vendor import Vendor
from orchestrator.errors import CancelledError, NoDeviceError

ROOT_VARIABLE = "SAMEBUILD_DEVICE_ROOT"
MAX_OUTPUT_BYTES = 2**20
MAX_OUTPUT_LINES = 50_000
_POLL_SECONDS = 0.01


def host_path(path: str) -> Path:
    """Where a path in /sys, /dev or a driver's folder really is: under SAMEBUILD_DEVICE_ROOT, if that is set."""
    return Path(os.environ.get(ROOT_VARIABLE) or "/", path.lstrip("/")).absolute()


def read_file(path: Path) -> str:
    """Empty if it cannot be read. The kernel's files come and go with devices and processes."""
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def group_name(number: int) -> str:
    try:
        return grp.getgrgid(number).gr_name
    except KeyError:
        return str(number)


def find_tool(vendor: Vendor, command: str) -> str | None:
    folders = [*os.get_exec_path(), *(str(host_path(folder)) for folder in vendor.tool_folders)]
    name, path = shlex.split(command)[0], os.pathsep.join(folders)
    return shutil.which(name, path=path) or shutil.which(vendor.tool_aliases.get(name, ""), path=path)


@dataclass(frozen=True)
class ToolOutput:
    output: str
    failure: str | None
    """Set if the tool did not exit 0."""


def ask(vendor: Vendor, command: str, *, cancel: Event | None = None) -> ToolOutput:
    """Run one of a vendor's tools. Raises NoDeviceError if it is absent, hangs or floods."""
    name, *arguments = shlex.split(command)
    if not (program := find_tool(vendor, command)):
        places = "".join(f" or in {folder}" for folder in vendor.tool_folders)
        raise NoDeviceError(f"{name} is not on PATH{places}; is the {vendor.name} driver installed?")
    # A driver that is not in the system's folders is often unknown to the loader too, and its tool needs it.
    folders = [os.environ.get("LD_LIBRARY_PATH"), *(str(host_path(each)) for each in vendor.nodes.library_folders)]
    env = os.environ | ({"LD_LIBRARY_PATH": ":".join(filter(None, folders))} if any(folders) else {})
    return _run([program, *arguments], name, vendor.list_timeout, cancel, env=env)


def ask_shell(vendor: Vendor, script: str, *, folder: Path, cancel: Event | None = None) -> ToolOutput:
    """Like `ask`, for a user's shell text."""
    return _run(["/bin/sh", "-c", script], f"vendors.{vendor.name}.list", vendor.list_timeout, cancel, folder=folder)


def _run(
    command: list[str],
    name: str,
    timeout_seconds: float,
    cancel: Event | None,
    *,
    folder: Path | None = None,
    env: dict[str, str] | None = None,
) -> ToolOutput:
    # Files, not pipes: a child that the tool leaves behind would keep a pipe open.
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        try:
            process = subprocess.Popen(
                command,
                cwd=folder,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
                start_new_session=True,
            )
        except OSError as error:
            raise NoDeviceError(f"{name} cannot be run: {error}") from None
        try:
            _watch(process, name, (output, errors), timeout_seconds, cancel)
        finally:
            _stop(process)
        text, complaint = _text(output), _text(errors)
    if len(text.splitlines()) > MAX_OUTPUT_LINES:
        raise NoDeviceError(f"{name} printed more than {MAX_OUTPUT_LINES:,} lines")
    if not process.returncode:
        return ToolOutput(text, None)
    words = printable(" ".join((complaint.strip() or text).split()))
    return ToolOutput(text, f"{name} failed with exit code {process.returncode}" + (f": {words}" if words else ""))


def _watch(
    process: subprocess.Popen[bytes],
    name: str,
    files: tuple[IO[bytes], ...],
    timeout_seconds: float,
    cancel: Event | None,
) -> None:
    deadline = time.monotonic() + timeout_seconds
    while True:
        with suppress(subprocess.TimeoutExpired):
            process.wait(_POLL_SECONDS)
        if any(os.fstat(file.fileno()).st_size > MAX_OUTPUT_BYTES for file in files):
            raise NoDeviceError(f"{name} printed more than {MAX_OUTPUT_BYTES >> 20} MiB")
        if process.returncode is not None:
            return
        if cancel and cancel.is_set():
            raise CancelledError("interrupted while listing devices")
        if time.monotonic() > deadline:
            raise NoDeviceError(f"{name} did not answer within {timeout_seconds:g} s; the driver may be stuck")


def _stop(process: subprocess.Popen[bytes]) -> None:
    if process.returncode is None:
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
        # A tool that is stuck inside its driver outlives SIGKILL.
        with suppress(subprocess.TimeoutExpired):
            process.wait(1)


def _text(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read(MAX_OUTPUT_BYTES).decode("utf-8-sig", errors="replace")
