"""Limits and privileges, on real engines."""

import json
import os
import resource
import uuid
from pathlib import Path

import pytest
from pydantic import ValidationError

from orchestrator.engines.docker_engine import DockerEngine
from orchestrator.engines.grants import Grants
from orchestrator.engines.seam import ContainerSpec, Exposure, Traits
from orchestrator.errors import RefusedError
from orchestrator.matrix.entry import Entry
from tests.devices.stand_in import PASS, custom_card

HAS_PTRACE = "[ $((0x$(sed -n 's/CapBnd:.//p' /proc/self/status) >> 19 & 1)) = {} ]"
TOO_MANY_FILES = 2**40
"""Past the kernel's own ceiling, so that not even root may ask for it."""


@pytest.fixture(params=["docker", "podman", "embedded"])
def image(request):
    return "host" if request.param == "embedded" else request.getfixturevalue(request.param).image


def acme(**settings):
    listing = f"echo '{json.dumps([custom_card(0)])}'"
    return {"acme": {"list": listing, "visible_env": "CARDS", "count": "echo 1", **settings}}


def granted(outcome):
    return {step["name"]: step["granted"] for step in outcome.entry["steps"]}


@pytest.mark.parametrize("image", ["docker", "embedded"], indirect=True)  # Podman 4.3 drops the limits
def test_an_entry_gets_what_it_asks_for_and_its_vendors_defaults_beside_a_card(project, image):
    vendors = acme(ulimits={"nofile": 777, "core": 0}, cap_add="SYS_PTRACE", ipc="host")
    marker = Path("/dev/shm", f"samebuild-test-{uuid.uuid4().hex}")
    same_ipc = f"[ $(readlink /proc/self/ns/ipc) = '{os.readlink('/proc/self/ns/ipc')}' ]"  # noqa: PTH115
    entry = {
        "image": image,
        "vendor": "acme",
        "gpu": 1,
        "ulimits": {"nofile": 555},
        "security_options": "seccomp=unconfined",
        "build": ["[ $(ulimit -n) = 555 ]", HAS_PTRACE.format(0), f"[ ! -e {marker} ]"],
        "test": [
            "[ $(ulimit -n) = 555 ]",
            "[ $(ulimit -Hc) = 0 ]",
            HAS_PTRACE.format(1),
            same_ipc,
            f"ls {marker}",
            PASS,
        ],
    }
    project.matrix({"vendors": vendors, "entries": [entry]})
    marker.touch()
    try:
        outcome = project.run()
    finally:
        marker.unlink()
    assert outcome.exit_code == 0, outcome
    own = ["ulimits.nofile: 555", "security_options: seccomp=unconfined"]
    assert granted(outcome)["build"] == own
    assert set(granted(outcome)["test"]) == {*own, "ulimits.core: 0", "cap_add: SYS_PTRACE", "ipc: host"}


def test_a_limit_that_is_refused_is_an_error_for_an_entry_and_left_out_for_a_vendor(project, image):
    entry = {"image": image, "vendor": "acme", "gpu": 1, "build": "true", "test": PASS}
    entries = [entry | {"name": "own", "ulimits": {"nofile": TOO_MANY_FILES}}, entry | {"name": "default"}]
    project.matrix({"vendors": acme(ulimits={"nofile": TOO_MANY_FILES}), "entries": entries})
    own, default = project.run().record["entries"]
    assert (own["status"], own["phases"]) == ("error", [])
    assert f"cannot grant `ulimits: {{nofile: {TOO_MANY_FILES}}}`" in own["reason"]
    assert (default["status"], default["steps"][-1]["granted"]) == ("passed", [])


@pytest.mark.parametrize("image", ["docker", "embedded"], indirect=True)
def test_a_privilege_that_only_the_tests_need_is_refused_before_the_build(project, image):
    entry = {"image": image, "vendor": "acme", "gpu": 1, "build": "true", "test": PASS}
    project.matrix({"vendors": acme(security_options="unheard=of"), "entries": [entry]})
    outcome, doctor = project.run(), project.samebuild("doctor")
    assert (outcome.exit_code, outcome.entry["phases"], doctor.returncode) == (3, [], 3), outcome
    assert "cannot grant" in outcome.entry["reason"] and "unheard=of" in outcome.entry["reason"]


def test_the_embedded_engine_gives_no_capability_that_could_unlock_the_hosts_files(project):
    project.matrix({"entries": [{"image": "host", "cap_add": "cap_sys_admin", "build": "true"}]})
    assert "`image: host` cannot grant SYS_ADMIN" in project.run().entry["reason"]


def test_a_limit_that_was_silently_lowered_is_noticed():
    table, (files, _) = Path("/proc/self/limits").read_text(), resource.getrlimit(resource.RLIMIT_NOFILE)
    Grants({"nofile": files, "rttime": resource.getrlimit(resource.RLIMIT_RTTIME)[0]}).check_limits(table)
    with pytest.raises(RefusedError, match=f"the container got {files}"):
        Grants({"nofile": -1}).check_limits(table)


@pytest.mark.parametrize("rootless", [False, True])
def test_a_rootless_engine_is_asked_to_keep_the_users_groups(docker, rootless):
    engine = DockerEngine()
    engine.traits = Traits("podman", "", rootless=rootless)
    request = engine._configure(ContainerSpec("image", "", "", exposure=Exposure(groups=("44",))))["HostConfig"]
    engine.close()
    assert ("GroupAdd" in request, "Annotations" in request) == (not rootless, rootless)


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"ulimits": {"memlok": "1"}}, "not a limit"),
        ({"ulimits": {"memlock": "-2"}}, "greater than or equal to -1"),
        ({"cap_add": "PTRACE"}, "not a Linux capability"),
        ({"security_options": "seccomp=profile.json"}, "set it in the daemon"),
    ],
)
def test_a_bad_grant_is_a_mistake_in_the_matrix(settings, complaint):
    with pytest.raises(ValidationError, match=complaint):
        Entry.model_validate({"image": "host", **settings})


def test_grants_may_be_spelt_as_docker_and_the_shell_do():
    settings = {
        "ulimits": {"MEMLOCK": "unlimited"},
        "cap_add": "cap_ipc_lock",
        "security_options": "seccomp:unconfined",
    }
    entry = Entry.model_validate({"image": "host", **settings})
    assert (entry.ulimits, *entry.cap_add, *entry.security_options) == (
        {"memlock": -1},
        "IPC_LOCK",
        "seccomp=unconfined",
    )
