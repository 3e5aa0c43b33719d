"""Many runs on the embedded engine and a private Docker daemon, each with a seeded random fault. Needs root.

    python benchmarks/soak.py [--runs 200] [--seed 1]

Signals and restarts come at a random moment of the run. After each run the invariants of docs/faults.md are checked.
Prints the counts, and exits 1 if an invariant was broken.
"""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest

from orchestrator.results.runs import run_ids
from tests.faults.aftermath import containers, hang, leftovers, readable_runs, verdicts
from tests.support.daemons import PrivateDocker
from tests.support.isolation import isolate
from tests.support.projects import Project
from tests.support.reports import junit

ENGINES = ("embedded", "docker")
PHASES = {
    "setup": "echo ready >/tmp/ready",
    "build": "cat /tmp/ready version >out",
    "install": 'cp out "$MATRIX_PREFIX/"',
    "load": 'grep ready "$MATRIX_PREFIX/out"',
    "test": junit(),
}
SIGNALS = {"Ctrl-C": signal.SIGINT, "TERM": signal.SIGTERM, "HUP": signal.SIGHUP, "kill -9": signal.SIGKILL}
RESTARTS = {"daemon restarted": signal.SIGTERM, "daemon killed": signal.SIGKILL}
GREEDY = """awk 'BEGIN { s = "x"; while (length(s) < 2e8) s = s s; system("sleep 60") }'"""
# What is added to one phase of one entry, and the status and the words that it must end with.
PLANTED = {
    "out of memory": (GREEDY, "failed", "`memory`"),
    "hang": ("HANG", "failed", "timed out"),
    "background process": ("setsid HANG &", "passed", ""),
    "full reports disk": ("head -c 99000000 /dev/zero", "error", "the disk is full"),
}
# After these the next run must tidy up, so it gets a fault that lets it end.
UNTIDY = ("kill -9", "container killed", *RESTARTS)
ORDERLY = (*PLANTED, "two runs at once")
FAULTS = (*SIGNALS, *SIGNALS, "kill -9", *UNTIDY, *ORDERLY)


class Belongings:
    """The user's own files, images and volume, named and placed like samebuild's. Nothing may touch them."""

    def __init__(self, reports, daemon):
        self.daemon, cache = daemon, Path(os.environ["SAMEBUILD_CACHE_DIR"])
        folders = ("states", "store", "ccache", "scratch", "sources/indexes")
        self.files = [cache / folder / "mine.1" for folder in folders]
        self.files += [reports / name for name in ("index.html", "notes.txt", "2027-results/mine.txt")]
        for file in self.files:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text("mine")
            os.utime(file, (0, 0))
        container = daemon.client.containers.create(daemon.tiny_image, "true")
        self.untagged_image = container.commit(message="mine").id
        self.images = [self.untagged_image, container.commit("samebuild-mine", "state").id]
        container.remove()
        daemon.client.volumes.create("samebuild-mine")

    def harm(self):
        yield from (f"{file} was harmed" for file in self.files if not file.exists() or file.read_text() != "mine")
        present = self.daemon.client.api.images(all=True, quiet=True)
        yield from (f"the user's image {image} is gone" for image in self.images if image not in present)
        if "samebuild-mine" not in [volume.name for volume in self.daemon.client.volumes.list()]:
            yield "the user's volume is gone"


class Soak:
    def __init__(self, project, daemon, seed):
        self.project, self.daemon, self.random = project, daemon, random.Random(seed)
        self.reports = project.path / "reports"
        self.belongings = Belongings(self.reports, daemon)
        self.version, self.usual_seconds = 0, 1.0
        self.records, self.statuses = {}, Counter()

    def write(self, fault):
        """Returns the entry that has a planted fault, if one has."""
        self.version += self.random.random() < 0.7
        images = dict(zip(ENGINES, ("host", self.belongings.untagged_image), strict=True))
        entries = {
            name: {"name": name, "image": image, **PHASES, "artifacts": "$MATRIX_PREFIX/out", "memory": "64m"}
            for name, image in images.items()
        }
        victim, phase = self.random.choice(ENGINES), self.random.choice(list(PHASES))
        if fault in PLANTED:
            entries[victim][phase] += "\n" + PLANTED[fault][0].replace("HANG", hang())
            entries[victim]["timeout"] = {phase: 0.5 if fault == "hang" else 120}
        self.project.write({"version": f"{self.version}\n", ".gitignore": "matrix.yaml\nreports\n"})
        self.project.matrix({"entries": list(entries.values())})
        return victim if fault in PLANTED else None

    def strike(self, fault, process, earlier):
        """Returns the results that were on record by then."""
        # Before the record exists there is nothing to lose, and Python itself may be starting.
        while process.poll() is None and not self.new_records(earlier):
            time.sleep(0.005)
        time.sleep(self.random.uniform(0, self.usual_seconds))
        records = self.new_records(earlier)
        if fault in SIGNALS:
            if process.poll() is None:
                (os.killpg if fault == "Ctrl-C" else os.kill)(process.pid, SIGNALS[fault])
        elif fault in RESTARTS:
            self.daemon.stop(RESTARTS[fault])
            self.daemon.start()
        else:
            for container in containers(self.daemon):
                with suppress(OSError):
                    self.daemon.client.api.kill(container)
        return {name for record in records for name, status in verdicts(record).items() if status == "passed"}

    def new_records(self, earlier):
        files = [self.reports / name / "run.json" for name in set(run_ids(self.reports)) - earlier]
        return [json.loads(file.read_bytes()) for file in files if file.exists()]

    def once(self, fault):
        """Yields what is wrong."""
        victim, earlier = self.write(fault), set(run_ids(self.reports))
        if fault == "full reports disk":
            self.resize_reports(spare_mib=8)
        count = 2 if fault == "two runs at once" else 1
        processes = [self.project.start("run", "-j", "2", process_group=0) for _ in range(count)]
        kept = set() if fault in (*ORDERLY, "none") else self.strike(fault, processes[0], earlier)
        said = "".join("".join(process.communicate(timeout=300)) for process in processes)
        if fault == "full reports disk":
            self.resize_reports(spare_mib=1024)
        records = self.new_records(earlier)
        if len(records) != count:
            yield f"{len(records)} records: {said}"
        if "Traceback" in said or "a fault in samebuild" in said:
            yield f"a crash: {said}"
        for record in records:
            # A signal that comes after the record is finished meets a program that is leaving anyway.
            late = fault in SIGNALS and processes[0].returncode in (130, -SIGNALS[fault])
            if fault != "kill -9" and not (
                record["finished"] and (late or record["exit_code"] == processes[0].returncode)
            ):
                yield f"exit {processes[0].returncode}, but the record says {record['exit_code']}: {said}"
            for entry in record["entries"]:
                yield from self.judge(
                    record, entry, fault, is_victim=entry["name"] == victim, was_kept=entry["name"] in kept
                )
            if fault in ("none", "background process"):
                self.usual_seconds = (self.usual_seconds + record["seconds"]) / 2
        if fault not in UNTIDY:
            yield from leftovers(self.reports, self.daemon)
        yield from self.belongings.harm()
        for name, text in self.records.items():
            if (self.reports / name / "run.json").read_bytes() != text:
                yield f"the earlier run {name} has changed"
        self.records |= {each["id"]: (self.reports / each["id"] / "run.json").read_bytes() for each in records}

    def judge(self, record, entry, fault, *, is_victim, was_kept):
        status, reason = entry["status"], entry["reason"] or ""
        self.statuses[status] += 1
        allowed = {"passed": ""}
        if is_victim:
            allowed = dict([PLANTED[fault][1:]])
        elif fault == "full reports disk":
            allowed["error"] = "the disk is full"
        elif fault in SIGNALS and not was_kept:
            allowed["cancelled"] = ""
        elif fault in UNTIDY and entry["name"] == "docker" and not was_kept:
            allowed["error"] = "Docker" if fault in RESTARTS else "container"
        if status not in allowed or allowed[status] not in reason:
            yield f"{entry['name']} is {status}: {reason}"
        if status == "passed":
            made = (self.reports / record["id"] / entry["artifacts"][0]["file"]).read_text()
            if made != f"ready\n{self.version}\n" or entry["tests"]["passed"] != 1:
                yield f"{entry['name']} passed with the artifact {made!r} and the tests {entry['tests']}"

    def resize_reports(self, *, spare_mib):
        disk = os.statvfs(self.reports)
        size = (disk.f_blocks - disk.f_bfree) * disk.f_frsize + (spare_mib << 20)
        subprocess.run(["mount", "-o", f"remount,size={size}", self.reports], check=True)


def soak(project, daemon, *, runs, seed):
    bench, faults, broken, fault = Soak(project, daemon, seed), Counter(), Counter(), None
    problems = list(bench.once("none"))  # learns how long a run takes
    bench.statuses.clear()
    for number in range(1, runs + 1):
        fault = bench.random.choice(ORDERLY if fault in UNTIDY or number == runs else FAULTS)
        found = list(bench.once(fault))
        faults[fault] += 1
        broken[fault] += bool(found)
        problems += found
        print(f"{number} {fault}: {'; '.join(found) or 'ok'}", file=sys.stderr, flush=True)
    print("| Fault | Runs | Runs that broke an invariant |\n| --- | --- | --- |")
    print(*(f"| {name} | {count} | {broken[name]} |" for name, count in faults.most_common()), sep="\n")
    print(f"\nEntries: {dict(bench.statuses.most_common())}")
    print(f"Readable at the end: {len(readable_runs(bench.reports))} of {len(bench.records)} runs")
    cleaned = project.start("clean", "--older-than", "1s", "--max-size", "1KiB", "--keep", "1")
    said = "".join(cleaned.communicate())
    harm = [*bench.belongings.harm(), *[said] * bool(cleaned.returncode)]
    print(f"After `clean`: {'; '.join(harm) or 'the files, images and volume of the user are whole'}")
    problems += harm
    return 1 if problems else 0


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, pytest.MonkeyPatch.context() as patch, PrivateDocker() as daemon:
        isolate(patch, Path(name))
        patch.setenv("DOCKER_HOST", daemon.host)
        project = Project(Path(name, "project"))
        (project.path / "reports").mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1g", "tmpfs", project.path / "reports"], check=True)
        try:
            return soak(project, daemon, runs=options.runs, seed=options.seed)
        finally:
            project.close()
            subprocess.run(["umount", "--lazy", project.path / "reports"], check=True)


if __name__ == "__main__":
    sys.exit(main())
