"""What a cluster adds to each entry, how it scales, and what moving a large build between two workers costs.

The scheduler and the workers are real, with mutual TLS and their own caches, on loopback. Every step gets a real
sandbox. They all share this machine's cores, which a lab's hosts do not. Exits 1 if a target is missed.

The added cost is taken on entries that do not wait at all and run one at a time, so that nothing hides it.
"""

import argparse
import json
import os
import resource
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

STEPS_AT_ONCE = 5
WAIT_SECONDS = 2.4
MAX_ADDED_SECONDS = 0.05
MIN_SCALING = 0.9
MAX_MIB = 300
ACME = {"list": "cat cards.json 2>/dev/null || echo []", "visible_env": "CARDS", "count": "echo 1"}
CARD = {"index": 0, "id": "acme-0", "memory_used_mib": 0, "memory_total_mib": 1024, "utilization_percent": 0}
# Wrapping the host's compilers would double what an entry costs the cores that all the workers share.
NO_COMPILERS = {"reproducible": False, "ccache": False}
SAMEBUILD = [sys.executable, "-m", "orchestrator"]


class Bench:
    def __init__(self, root, stack):
        self.root, self.stack, self.keys = root, stack, root / "keys"
        self.members = {}
        (root / "project").mkdir()
        with socket.create_server(("127.0.0.1", 0)) as server:
            address = f"127.0.0.1:{server.getsockname()[1]}"
        subprocess.run(
            [*SAMEBUILD, "cluster", "init", self.keys, "--address", address], check=True, capture_output=True
        )
        self.start("scheduler", "listening", "scheduler", self.keys)

    def env(self, name):
        folders = {"SAMEBUILD_CACHE_DIR": "cache", "SAMEBUILD_LEASE_DIR": "leases"}
        own = {variable: str(self.root / name / folder) for variable, folder in folders.items()}
        return os.environ | own | {"DOCKER_HOST": f"unix://{self.root}/no-engine"}

    def start(self, name, ready, *arguments):
        log = self.root / f"{name}.log"
        (folder := self.root / name).mkdir(exist_ok=True)
        with log.open("w") as file:
            process = subprocess.Popen([*SAMEBUILD, "cluster", *arguments], cwd=folder, env=self.env(name), stderr=file)
        self.stack.callback(process.wait)
        self.stack.callback(process.terminate)
        while ready not in log.read_text():
            if process.poll() is not None:
                sys.exit(log.read_text())
            time.sleep(0.05)
        self.members[name] = process

    def worker(self, name, steps):
        self.start(name, "joined", "worker", self.keys, "--name", name, "-j", str(steps))

    def cpu_seconds(self):
        """By process, with their children that have ended."""
        own = resource.getrusage(resource.RUSAGE_CHILDREN)
        ticks = {name: Path(f"/proc/{each.pid}/stat").read_text().split()[13:17] for name, each in self.members.items()}
        seconds = {name: sum(map(int, each)) / os.sysconf("SC_CLK_TCK") for name, each in ticks.items()}
        return Counter(seconds | {"client": own.ru_utime + own.ru_stime})

    def peak_mib(self, name):
        return int(Path(f"/proc/{self.members[name].pid}/status").read_text().split("VmHWM:")[1].split()[0]) >> 10

    def stop(self, name):
        self.members[name].terminate()
        self.members.pop(name).wait()

    def run(self, keys, *flags, entries):
        """The whole command's seconds, from its start to its exit; the CPU seconds; and the entries' results."""
        entry = {"name": "e${{ n }}", "axes": {"n": list(range(entries))}, "image": "host", "junit": False}
        matrix = self.root / "project/matrix.yaml"
        matrix.write_text(json.dumps({"vendors": {"acme": ACME}, "entries": [entry | NO_COMPILERS | keys]}))
        command = [*SAMEBUILD, "run", "--json", "--matrix", matrix, "--reports", tempfile.mkdtemp(dir=self.root)]
        start, before = time.monotonic(), self.cpu_seconds()
        done = subprocess.run([*command, *flags], env=self.env("client"), capture_output=True, text=True)
        seconds = time.monotonic() - start
        results = [] if done.returncode else json.loads(done.stdout)["entries"]
        if [each["status"] for each in results] != ["passed"] * entries:
            sys.exit(done.stderr[-3000:])
        return seconds, self.cpu_seconds() - before, results


def added_cost(bench, entries):
    """With what the command costs once, such as importing Dask, spread over the entries."""
    bench.worker("solo", 1)
    ways = (["-j", "1"], ["--cluster", bench.keys])
    for flags in ways:
        bench.run({"test": "true"}, *flags, entries=1)
    (local, local_cpu, _), (remote, cpu, _) = (bench.run({"test": "true"}, *flags, entries=entries) for flags in ways)
    bench.stop("solo")
    added, added_cpu = (remote - local) / entries, (cpu.total() - local_cpu.total()) / entries
    shares = ", ".join(f"{name} {seconds:.1f}" for name, seconds in cpu.items())
    print(f"{entries} entries, one at a time: local {local:.1f} s, cluster {remote:.1f} s")
    print(f"CPU seconds: local {local_cpu.total():.1f}, cluster {cpu.total():.1f} ({shares})")
    print(f"added to an entry: {added * 1000:.1f} ms, and {added_cpu * 1000:.1f} ms of CPU (target: under 50 ms)")
    return added < MAX_ADDED_SECONDS


def scaling(bench, entries):
    seconds, wait = [], {"test": f"sleep {WAIT_SECONDS}"}
    for names in (["w1"], ["w2", "w3", "w4"]):
        for name in names:
            bench.worker(name, STEPS_AT_ONCE)
        bench.run({"test": "true"}, "--cluster", bench.keys, entries=8)  # a worker is not new for each run
        seconds.append(bench.run(wait, "--cluster", bench.keys, entries=entries)[0])
    for name in ("w1", *names):
        bench.stop(name)
    one, four = seconds
    print(f"{entries} of {WAIT_SECONDS} s, {STEPS_AT_ONCE} at once a worker: 1 worker {one:.1f} s, 4 {four:.1f} s")
    print(f"scaling: {one / four / 4:.0%} of ideal (target: {MIN_SCALING:.0%})")
    return one / four / 4 >= MIN_SCALING


def moving(bench, _):
    """Random bytes, so that compression spares nothing."""
    (bench.root / "gpu").mkdir()
    (bench.root / "gpu/cards.json").write_text(json.dumps([CARD]))
    for name in ("builder", "gpu"):
        bench.worker(name, 1)
    entry = {"vendor": "acme", "gpu": 1, "device_code": False, "test": "test -s packages -a -s objects"}
    entry |= {"setup": "head -c 500M /dev/urandom >packages", "build": "head -c 100M /dev/urandom >objects"}
    for what in ("500 MiB of setup and 100 MiB of build", "the build again"):
        seconds, cpu, (result,) = bench.run(entry, "--cluster", bench.keys, entries=1)
        *_, build, test = result["steps"]
        moved_seconds = test["started_at"] - build["started_at"] - build["seconds"]
        print(f"{what}: from {build['host']} to {test['host']} in {moved_seconds:.1f} s, of {seconds:.1f} s in all")
        print(f"  CPU seconds: {', '.join(f'{name} {each:.1f}' for name, each in cpu.items())}")
    peaks = {name: bench.peak_mib(name) for name in bench.members}
    print(f"peak memory in MiB: {', '.join(f'{name} {peak}' for name, peak in peaks.items())}")
    for name in ("builder", "gpu"):
        bench.stop(name)
    return (build["host"], test["host"]) == ("builder", "gpu") and max(peaks.values()) < MAX_MIB


def main():
    cases = {"cost": added_cost, "scaling": scaling, "moving": moving}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entries", type=int, default=200, metavar="N")
    parser.add_argument("--only", choices=list(cases))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as root, ExitStack() as stack:
        bench = Bench(Path(root), stack)
        met = [case(bench, arguments.entries) for name, case in cases.items() if arguments.only in (None, name)]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
