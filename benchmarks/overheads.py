"""What samebuild itself costs: at start, for each entry, while it holds a card, and on large inputs.

It needs root, for its private daemon, the docker command, and 6 GB of disk. Arguments: the parts to run.
"""

import hashlib
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.measuring import SAMEBUILD, header, median, row, timed
from tests.support.daemons import PrivateDocker

RUN = [SAMEBUILD, "run"]
TRIVIAL = {"build": "echo ${{ n }} >out", "artifacts": "out", "test": "test -s out", "junit": False, "reuse": True}
IN_PYTHON = "import orchestrator.api as sb; sb.run_matrix(sb.load_matrix())"


def project(folder, **entry):
    folder.mkdir(exist_ok=True)
    (folder / "matrix.yaml").write_text(json.dumps({"entries": [entry]}))
    return folder


def typical(command, folder, times=5, **env):
    timed(command, folder, **env)
    return median(timed(command, folder, **env) for _ in range(times))


def start(scratch, daemon):
    row("`--help`", f"{typical([SAMEBUILD, '--help'], scratch).seconds:.2f} s", "0.15 s")
    folder = project(scratch / "plan", image="host", axes={"n": list(range(1000))}, **TRIVIAL)
    row("`plan` of 1,000 entries", f"{typical([SAMEBUILD, 'plan'], folder).seconds:.2f} s", "0.5 s")
    folder = scratch / "one"
    folder.mkdir()
    (folder / "Makefile").write_text("all:\n")
    timed([SAMEBUILD, "init"], folder)
    project(folder, image="host", axes={"n": 1}, **TRIVIAL)
    ways = {
        "command": RUN,
        "nox": [sys.executable, "-m", "nox", "-s", "matrix"],
        "Python": [sys.executable, "-c", IN_PYTHON],
    }
    seconds = {name: typical(command, folder).seconds for name, command in ways.items()}
    row("A warm run of one trivial entry", ", ".join(f"{name} {value:.2f} s" for name, value in seconds.items()), "")
    row("What nox adds to the command", f"{seconds['nox'] - seconds['command']:.2f} s", "0.4 s")


def _bare_builds(daemon):
    """The least that a build which can be used again asks of Docker, on every core, with no samebuild."""
    api = daemon.client.api

    def build(_):
        config = api.create_host_config(network_mode="none")
        container = api.create_container(daemon.image, "sleep 60", network_disabled=True, host_config=config)
        api.start(container)
        api.put_archive(container, "/", bytes(1024))
        api.commit(container, pause=False)
        api.remove_container(container, force=True)

    begin = time.perf_counter()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(build, range(20)))
    return time.perf_counter() - begin


def entries(scratch, daemon):
    line = f"for n in $(seq 20); do docker run --rm {daemon.image} sh -c 'echo $0 >out; test -s out' $n; done"
    serial = typical(["sh", "-ec", line], scratch, 3).seconds
    row("20 serial `docker run`s", f"{serial:.2f} s", "")
    row("The daemon's part of 20 saved builds", f"{median(_bare_builds(daemon) for _ in range(3)):.2f} s", "")
    for name, image, target in (("Docker", daemon.image, 1), ("embedded", "host", 4)):
        folder = project(scratch / name, image=image, axes={"n": list(range(20))}, **TRIVIAL)
        timed(RUN, folder)
        built = []
        for number in range(3):
            (folder / f"new{number}").touch()
            built.append(timed(RUN, folder))
        for case, timing in (("all built", median(built)), ("all reused", typical(RUN, folder, 3))):
            row(
                f"20 trivial entries, {name}, {case}",
                f"{timing.seconds:.2f} s ({serial / timing.seconds:.1f}x)",
                f"{target}x",
            )


def card(scratch, daemon):
    """With a stand-in vendor, so that no driver's start is counted."""
    listed = {"index": 0, "id": "c", "memory_used_mib": 0, "memory_total_mib": 1, "utilization_percent": 0}
    vendor = {"list": f"echo {shlex.quote(json.dumps([listed]))}", "visible_env": "CARDS", "count": "echo 1"}
    for name, image in (("Docker", daemon.image), ("embedded", "host")):
        entry = {"image": image, "vendor": "acme", "gpu": 1, "build": "true", "test": "sleep 1", "junit": False}
        folder = project(scratch / f"card-{name}")
        (folder / "matrix.yaml").write_text(json.dumps({"vendors": {"acme": vendor}, "entries": [entry]}))
        held = []
        for _ in range(5):
            timed(RUN, folder)
            held.append(
                json.loads((folder / "reports/latest/run.json").read_text())["entries"][0]["lease"]["held_seconds"]
            )
        row(f"A card held beyond its tests, {name}", f"{median(held) - 1:.2f} s", "0.5 s")


def tree(scratch, daemon):
    folder = project(scratch / "tree", image="host", build="cat d0/f0.c >out", test="test -s out", junit=False)
    for number in range(100_000):
        (folder / f"d{number // 100}").mkdir(exist_ok=True)
        (folder / f"d{number // 100}/f{number}.c").write_bytes(os.urandom(2_000))
    identity = ["-c", "user.name=Bench", "-c", "user.email=bench@example.invalid", "-c", "gc.auto=0"]
    time.sleep(1)  # git looks again at files as new as its index
    for args in (["init"], ["-c", "core.compression=0", "add", "."], [*identity, "commit", "-m", "Files"]):
        subprocess.run(["git", *args], cwd=folder, check=True, capture_output=True)
    row("100,000 source files, embedded, the first run", f"{timed(RUN, folder).seconds:.1f} s", "")
    row("The same, with nothing changed", f"{typical(RUN, folder, 3).seconds:.1f} s", "")


def bulk(scratch, daemon):
    for name, image in (("Docker", daemon.image), ("embedded", "host")):
        folder = project(scratch / "log", image=image, junit=False, test=f"head -c 1G < <(yes {'x' * 99})")
        timing = timed(RUN, folder)
        row(f"1 GB of logs, {name}", f"{timing.seconds:.1f} s, {timing.peak_mb:.0f} MB", "200 MB")
        shutil.rmtree(folder)

        # With a network the build is never reused. Saving it is part of the time.
        folder = project(scratch / "artifact", image=image, network=True, build="truncate -s 2G out", artifacts="out")
        timings = []
        for _ in range(3):
            shutil.rmtree(folder / "reports", ignore_errors=True)
            timings.append(timed(RUN, folder))
        timing = median(timings)
        begin = time.perf_counter()
        with next(folder.glob("reports/latest/entries/*/source/out")).open("rb") as file:
            hashlib.file_digest(file, "md5")
        alone = f"md5 alone: {time.perf_counter() - begin:.1f} s"
        row(f"A 2 GB artifact, {name}", f"{timing.seconds:.1f} s ({alone}), {timing.peak_mb:.0f} MB", "200 MB")
        shutil.rmtree(folder)


def states(scratch, daemon):
    setup = "mkdir ~/site; cd ~/site; head -c 1G /dev/urandom | split -b 100k"
    build = "mkdir build; cd build; head -c 2G /dev/zero | split -b 1m; echo >../out"
    for name, image in (("Docker", daemon.image), ("embedded", "host")):
        folder = project(scratch / f"states-{name}", image=image, **TRIVIAL | {"setup": setup, "build": build})
        for case in ("made", "reused"):
            timing = timed(RUN, folder)
            measured = f"{timing.seconds:.1f} s, {timing.peak_mb:.0f} MB"
            row(f"A 1 GB setup and a 2 GB build tree, {name}, {case}", measured, "200 MB")
        timed([SAMEBUILD, "clean", "--older-than", "0"], folder)


def main():
    header("Case", "Measured", "Target")
    with PrivateDocker() as daemon, tempfile.TemporaryDirectory() as scratch:
        os.environ.update(
            DOCKER_HOST=daemon.host, SAMEBUILD_CACHE_DIR=f"{scratch}/cache", SAMEBUILD_LEASE_DIR=f"{scratch}/locks"
        )
        for part in (start, entries, card, tree, bulk, states):
            if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
                part(Path(scratch), daemon)


if __name__ == "__main__":
    main()
