"""The Docker daemon goes away, comes back, freezes or was never there."""

import hashlib
import json
import os
import signal
import threading
from contextlib import suppress

import pytest
from docker.errors import APIError

from orchestrator.engines import docker_api
from orchestrator.engines.docker_container import SAVED_REPOSITORY
from orchestrator.engines.docker_engine import DockerEngine
from orchestrator.engines.seam import ContainerSpec
from orchestrator.errors import EngineError
from orchestrator.folders import cache_id
from tests.faults.aftermath import assert_ends, assert_tidy, await_logs, containers, hang
from tests.support.reports import junit

PASSES = {"build": "true", "test": junit()}


def stuck():
    return {"setup": "true", "secrets": "TOKEN", "build": f"echo stuck; {hang()}", "optional": True}


@pytest.fixture(autouse=True)
def _token(monkeypatch):
    monkeypatch.setenv("TOKEN", "not-printed")


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=lambda how: how.name)
def test_a_restart_costs_only_the_entry_at_work(project, entries, finish, own_docker, how):
    entries({"before": PASSES, "during": stuck(), "after": {**PASSES, "build": ":"}}, image=own_docker.tiny_image)
    process = project.start("run", "--json", "-j", "1")
    await_logs(project, process, "stuck")
    own_docker.stop(how)
    own_docker.start()
    outcome = finish(process)

    assert_ends(outcome, {"before": ("passed", ""), "during": ("error", "Docker daemon"), "after": ("passed", "")})
    assert outcome.exit_code == 3
    assert project.run("before").entry["build_reused"]
    assert_tidy(project, own_docker)


def test_a_daemon_that_stays_away_is_an_error_and_one_that_freezes_cannot_block_ctrl_c(
    project, entries, finish, own_docker, monkeypatch
):
    entries({"host": {"image": "host", **PASSES}, "during": stuck()}, image=own_docker.tiny_image)
    engine = DockerEngine()
    process = project.start("run", "--json", "-j", "1")
    await_logs(project, process, "stuck")
    own_docker.stop()
    assert_ends(finish(process), {"host": ("passed", ""), "during": ("error", "Docker daemon")})
    monkeypatch.setattr(docker_api, "_RESTART_SECONDS", 0.2)
    with pytest.raises(EngineError, match="the Docker daemon is not answering"):
        engine.start(ContainerSpec("any", "late", "pinned"), cancel=threading.Event())
    engine.close()

    own_docker.start()
    process = project.start("run", "--json", "during")
    project.path.joinpath("reports/latest").unlink()
    await_logs(project, process, "stuck")
    os.kill(own_docker.pid, signal.SIGSTOP)
    try:
        process.send_signal(signal.SIGINT)
        outcome = finish(process)
    finally:
        os.kill(own_docker.pid, signal.SIGCONT)
    assert (outcome.exit_code, outcome.entry["status"]) == (130, "cancelled")

    entries({"next": PASSES}, image=own_docker.tiny_image)
    assert project.run().exit_code == 0
    assert_tidy(project, own_docker)


def test_a_container_that_is_lost_says_how(project, entries, finish, docker):
    entries({"killed": stuck()}, image=docker.tiny_image)
    process = project.start("run", "--json")
    await_logs(project, process, "stuck")
    for container in containers(docker):
        with suppress(APIError):  # that of `setup` is on its way out
            docker.client.api.kill(container)
    assert_ends(finish(process), {"killed": ("error", "killed from outside")})
    assert_tidy(project, docker)


def test_an_image_that_a_killed_daemon_left_untagged_is_removed_but_not_the_users(project, entries, docker):
    entries({"e": {"setup": "true", "test": junit()}}, image=docker.tiny_image)
    project.run()
    api = docker.client.api
    saved = api.images(filters={"label": f"samebuild.cache={cache_id()}"})[0]
    container = api.create_container(saved["Id"], "true")
    ours, users = (api.commit(container, message=text)["Id"] for text in (f"{SAVED_REPOSITORY}:state-lost", ""))
    api.remove_container(container)
    project.run()
    present = api.images(all=True, quiet=True)
    api.remove_image(users, noprune=True)
    assert ours not in present and users in present
    assert api.inspect_image(saved["Id"])["Comment"] == saved["RepoTags"][0]


def test_a_context_is_followed_and_an_unknown_one_is_refused(project, entries, docker, isolated):
    entries({"needed": PASSES, "optional": {**PASSES, "optional": True}}, image=docker.tiny_image)
    meta = isolated / "home/.docker/contexts/meta" / hashlib.sha256(b"ours").hexdigest()
    meta.mkdir(parents=True)
    endpoints = {"docker": {"Host": docker.host, "SkipTLSVerify": False}}
    (meta / "meta.json").write_text(json.dumps({"Name": "ours", "Metadata": {}, "Endpoints": endpoints}))
    (isolated / "home/.docker/config.json").write_text('{"currentContext": "ours"}')

    assert project.run("needed", env={"DOCKER_HOST": None}).exit_code == 0
    words = "the Docker context 'nowhere' does not exist"
    outcome = project.run(env={"DOCKER_HOST": None, "DOCKER_CONTEXT": "nowhere"})
    assert_ends(outcome, {"needed": ("error", words), "optional": ("skipped", words)})
