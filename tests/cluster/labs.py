"""A real scheduler and workers on loopback. Each has its own home, caches, leases, folder and copy of the keys."""

import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from orchestrator.cluster.folder import create_folder, open_folder
from orchestrator.execute.observer import Observer
from orchestrator.workflows.recording import Session
from orchestrator.workflows.running import run_matrix
from tests.devices.stand_in import StandInHost, custom_vendor, leasing
from tests.support.isolation import isolate
from tests.support.projects import REPOSITORY
from tests.support.waiting import wait_until


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


class Member:
    """The scheduler or a worker."""

    def __init__(self, lab, name, arguments, *, nvidia_cards=0):
        self.name, self.folder, self._arguments = name, lab.root / name, arguments
        self.folder.mkdir()
        shutil.copytree(lab.folder, self.folder / "keys")
        with pytest.MonkeyPatch.context() as patch:
            isolate(patch, self.folder)
            self.host = StandInHost(self.folder / "root", patch)
            if nvidia_cards:
                self.host.install("nvidia", nvidia_cards)
            self.env = os.environ | {"PYTHONPATH": str(REPOSITORY), "DOCKER_HOST": f"unix://{lab.root}/docker.sock"}
        self.start()

    def start(self):
        with (self.folder / "log").open("w") as log:
            command = [sys.executable, "-m", "orchestrator", "cluster", *self._arguments]
            self.process = subprocess.Popen(
                command, cwd=self.folder, env=self.env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def await_log(self, text, times=1):
        wait_until(lambda: self.log.count(text) >= times or self.process.poll() is not None, what=text)
        assert self.log.count(text) >= times, self.log

    def give_cards(self, vendor, cards):
        (self.folder / f"{vendor}.json").write_text(json.dumps(cards))

    def stored(self, kind):
        """The names of those items in its store."""
        return {path.name for path in self.folder.glob(f"cache/*/store/{kind}-*")}

    @contextmanager
    def holding(self, card):
        """As a local run on its host does."""
        with ExitStack() as stack:
            with pytest.MonkeyPatch.context() as patch:
                patch.setenv("SAMEBUILD_LEASE_DIR", self.env["SAMEBUILD_LEASE_DIR"])
                stack.enter_context(leasing(custom_vendor([card]), holder="a local run", wait_seconds=30))
            yield

    def kill(self):
        self.process.kill()
        self.process.wait()


class Lab:
    def __init__(self, root, **settings):
        self.root, self.folder, self.address = root, root / "keys", free_address()
        create_folder(self.folder, self.address)
        (self.folder / "cluster.json").write_text(json.dumps({"address": self.address, **settings}))
        self.workers = {}
        self.scheduler = Member(self, "scheduler", ["scheduler", "keys"])

    def add_worker(self, name, **options):
        self.workers[name] = Member(self, name, ["worker", "keys", "--name", name, "-j", "2"], **options)
        return self.workers[name]

    def ready(self):
        """Starts again whatever a test has killed."""
        for member in self.members:
            if member.process.poll() is not None:
                member.start()
        self.scheduler.await_log("listening")
        for worker in self.workers.values():
            worker.await_log("joined", worker.log.count("lost the scheduler") + 1)
        return self

    @contextmanager
    def running(self, matrix, observer=None, **options):
        """Gives the future of a run whose client is this process. Leaving interrupts it."""
        from orchestrator.cluster.placement import Cluster

        placement, cancel = Cluster(open_folder(self.folder)), threading.Event()
        session = Session(placement=placement, observer=observer or Observer(), cancel=cancel)
        with ThreadPoolExecutor(1) as pool:
            try:
                yield pool.submit(run_matrix, matrix, session=session, **options)
            finally:
                cancel.set()

    @property
    def members(self):
        return [self.scheduler, *self.workers.values()]

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for member in self.members:
            member.kill()


class Activities(Observer):
    def __init__(self):
        self.heard = []

    def doing(self, name, activity):
        self.heard.append(activity)

    def await_all(self, *texts):
        wait_until(lambda: all(any(text in each for each in list(self.heard)) for text in texts), what=str(texts))


class Holder:
    """A script that counts its starts in a folder of its host, and waits until that folder holds `go`."""

    def __init__(self, *workers):
        self.mark, self._workers = uuid.uuid4().hex, workers
        for worker in workers:
            (worker.folder / self.mark).mkdir()
        wait = "until [ -e /gate/go ]; do sleep 0.1; done"
        self.script = f"echo holding; echo ${{MATRIX_SHARD:-}} >>/gate/starts; sh -c '{wait}' {self.mark}"

    def keys(self, phase="build"):
        volume = {"source": self.mark, "target": "/gate", "writable": True, "phases": [phase]}
        return {phase: self.script, "volumes": [volume], "timeout": 100}

    def starts(self):
        files = {worker.name: worker.folder / self.mark / "starts" for worker in self._workers}
        return {name: file.read_text().count("\n") for name, file in files.items() if file.exists()}

    def await_start(self, times=1):
        wait_until(lambda: sum(self.starts().values()) == times and processes_with(self.mark))

    def await_end(self):
        wait_until(lambda: not processes_with(self.mark))

    def let_go(self, *workers):
        for worker in workers or self._workers:
            (worker.folder / self.mark / "go").touch()


def hosts(entry):
    """Of its steps."""
    return [step.host for step in entry.steps]


def processes_with(argument):
    """How many live processes have this among their arguments."""
    count = 0
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            count += argument.encode() in path.read_bytes().split(b"\0")
        except OSError:
            continue
    return count
