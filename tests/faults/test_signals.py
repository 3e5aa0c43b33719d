"""Every signal, with an entry stuck in each phase on each engine at that moment."""

import json
import os
import pty
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress

import pytest

from orchestrator.workflows.starter.files import NOXFILE
from tests.faults.aftermath import assert_tidy, await_logs, containers, hang, leftovers, processes, verdicts
from tests.support.projects import REPOSITORY
from tests.support.reports import junit
from tests.support.waiting import wait_until

PHASES = ("setup", "build", "install", "load", "test")
DONE = {"build": "echo made >out", "artifacts": "out", "test": junit()}


def latest(project):
    return json.loads((project.path / "reports/latest/run.json").read_text())


@pytest.mark.parametrize("through", ["directly", "nox"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL], ids=lambda n: n.name)
def test_a_signal_in_any_phase_keeps_what_was_done_and_leaves_nothing(project, entries, docker, number, through):
    images = {"host": "host", "docker": docker.tiny_image}
    stuck = {
        f"{engine}-{phase}": {"image": image, phase: f"trap '' INT TERM HUP; {hang()} & echo stuck; wait"}
        for engine, image in images.items()
        for phase in PHASES
    }
    # A secret keeps `setup` out of the cache, so this one holds a temporary image.
    stuck["docker-load"] |= {"setup": "true", "secrets": "TOKEN"}
    done = {f"{engine}-done": {"image": image, **DONE} for engine, image in images.items()}
    entries(stuck | done, reproducible=False)
    project.write({"noxfile.py": NOXFILE})
    command = ["orchestrator", "run"] if through == "directly" else ["nox", "-s", "matrix", "--"]
    with subprocess.Popen(
        [sys.executable, "-m", *command, "-j", "12"],
        cwd=project.path,
        env=os.environ | {"PYTHONPATH": str(REPOSITORY), "TOKEN": "not-printed"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        process_group=0,
    ) as process:
        try:
            await_logs(project, process, "stuck", len(stuck))
            wait_until(lambda: list(verdicts(latest(project)).values()).count("passed") == len(done))
            assert {"process", "container", "temporary", "lock"} <= {
                each.split()[0] for each in leftovers(project.path / "reports", docker)
            }
        finally:
            (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
        said = process.stdout.read()

    record = latest(project)
    assert verdicts(record) == dict.fromkeys(stuck, "cancelled") | dict.fromkeys(done, "passed"), said
    assert all(entry["artifacts"] for entry in record["entries"] if entry["name"] in done)
    assert "Traceback" not in said
    if number == signal.SIGKILL:
        assert not record["finished"]
        wait_until(lambda: not processes() and not containers(docker), what="the containers to end by themselves")
        assert project.samebuild("report").returncode == 0
        assert project.run("*-done").exit_code == 0
    else:
        assert (process.returncode, record["exit_code"], record["interrupted"]) == (130, 130, True), said
        assert {entry["reason"] for entry in record["entries"]} == {"interrupted", None}
        assert (project.path / "reports/latest/index.html").exists()
    assert_tidy(project, docker)


def test_closing_the_terminal_ends_the_run_in_order(project, entries):
    entries({"stuck": {"build": f"echo stuck; {hang()}"}}, image="host")
    outer, inner = pty.openpty()
    name = os.ttyname(inner)

    def take_terminal():
        os.close(os.open(name, os.O_RDWR))

    streams = dict.fromkeys(("stdin", "stdout", "stderr"), inner)
    env = {"TERM": "xterm", "PYTHONUNBUFFERED": None}
    process = project.start("run", **streams, start_new_session=True, preexec_fn=take_terminal, env=env)
    os.close(inner)
    os.set_blocking(outer, False)

    def stuck():
        with suppress(BlockingIOError):
            os.read(outer, 1 << 16)
        return any(line.startswith(hang()) for line in processes())

    wait_until(stuck)
    os.close(outer)

    assert process.wait(60) == 130
    assert verdicts(latest(project)) == {"stuck": "cancelled"} and latest(project)["finished"]
    assert_tidy(project)


def test_under_nohup_a_hang_up_changes_nothing(project, entries, finish, tmp_path):
    (tmp_path / "gate").mkdir()
    waits = {"build": "echo stuck; until [ -e /gate/open ]; do sleep 0.05; done", "volumes": f"{tmp_path}/gate:/gate"}
    entries({"waits": waits}, image="host")
    process = project.start("run", "--json", preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN))
    await_logs(project, process, "stuck")
    process.send_signal(signal.SIGHUP)
    (tmp_path / "gate/open").touch()
    assert finish(process).entry["status"] == "built"


def test_termination_does_not_wait_for_a_git_server_that_stalls(project, entries, finish):
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/x.git"
        entries({"fetches": {"sources": {"x": {"git": url}}}, "next": {}}, image="host", build="true")
        process = project.start("run", "--json")
        server.settimeout(60)
        with server.accept()[0]:
            process.terminate()
            outcome = finish(process)
    assert (outcome.exit_code, set(verdicts(outcome.record).values())) == (130, {"cancelled"})
    assert_tidy(project)


KILLED_AT = """
import os
from orchestrator.cli import main
from orchestrator.execute import states
from orchestrator.run import runner
from orchestrator.store import eviction
{} = lambda *_, **__: os.kill(os.getpid(), 9)
main(["run", "-j", "1"])
"""
KILLS = {
    "saving": ("states.keep", {}, "30g"),
    "testing": ("runner.derive", {"network": ["build"]}, "30g"),
    "evicting": ("eviction.delete_tree", {}, "1"),
}


@pytest.mark.parametrize("moment", KILLS)
@pytest.mark.parametrize("engine", ["embedded", "docker", "podman"])
def test_the_next_run_clears_what_a_kill_left_in_the_store(project, entries, request, engine, moment):
    daemon = None if engine == "embedded" else request.getfixturevalue(engine)
    function, keys, cap = KILLS[moment]
    entries({"saved": DONE | keys}, image=daemon.tiny_image if daemon else "host")
    env = os.environ | {"SAMEBUILD_CACHE_SIZE": cap, "PYTHONPATH": str(REPOSITORY)}
    assert (
        subprocess.run([sys.executable, "-c", KILLED_AT.format(function)], cwd=project.path, env=env).returncode == -9
    )
    assert leftovers(project.path / "reports", daemon)
    assert project.run().exit_code == 0
    assert_tidy(project, daemon)


def test_two_runs_at_once_in_one_checkout_do_not_meet(project, entries, finish, docker):
    """A reader looks on all the while, and never sees half a record."""
    both = {"host": {"image": "host", "reuse": True}, "docker": {"image": docker.tiny_image}}
    entries(both, setup="echo ready >/tmp/ready", **DONE | {"build": "cp /tmp/ready out"})
    seen, over = [], threading.Event()

    def look():
        while not over.wait(0.002):
            seen.extend(file.read_bytes() for file in project.path.glob("reports/[0-9]*/run.json"))

    reader = threading.Thread(target=look)
    reader.start()
    try:
        first, second = map(finish, [project.start("run", "--json") for _ in range(2)])
    finally:
        over.set()
        reader.join()

    assert (first.exit_code, second.exit_code) == (0, 0), (first, second)
    assert {json.loads(text)["id"] for text in set(seen)} == {first.record["id"], second.record["id"]}
    assert first.folder != second.folder
    assert len({entry["artifacts"][0]["md5"] for each in (first, second) for entry in each.entries.values()}) == 1
    assert_tidy(project, docker)
    assert all(entry["build_reused"] for entry in project.run().entries.values())
