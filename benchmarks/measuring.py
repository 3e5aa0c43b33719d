"""Timing whole commands, for the benchmarks that run samebuild as a user does."""

import compileall
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

SAMEBUILD = str(Path(sys.executable).with_name("samebuild"))

# An installed wheel has its bytecode; a checkout may not.
compileall.compile_dir(Path(__file__).parents[1] / "orchestrator", quiet=1)


@dataclass(frozen=True, order=True)
class Timing:
    seconds: float
    busy: float
    """The share of the whole machine's processor time that was used, since a daemon's children are not ours."""
    peak_mb: float


def _ticks():
    ticks = list(map(int, Path("/proc/stat").read_text().split()[1:9]))
    return sum(ticks), ticks[3] + ticks[4]


def timed(command, folder, **env):
    """Exits with the command's output if it fails: a fast failure must not pass for a result."""
    (total, idle), start = _ticks(), time.perf_counter()
    with subprocess.Popen(
        command, cwd=folder, env=os.environ | env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - start, os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{command} ended with {process.returncode}:\n{output[-3000:].decode(errors='replace')}")
    total_after, idle_after = _ticks()
    return Timing(seconds, 1 - (idle_after - idle) / max(1, total_after - total), usage.ru_maxrss / 1024)


def cuda_home():
    said = subprocess.run(["nvcc", "--dryrun", "-c", "x.cu"], capture_output=True, text=True).stderr
    return os.path.realpath(next(line for line in said.splitlines() if " TOP=" in line).partition("=")[2])


def median(timings):
    ordered = sorted(timings)
    return ordered[len(ordered) // 2]


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))
