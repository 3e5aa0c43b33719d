"""Whole runs on real engines, with stand-ins for the smi tool, sysfs, the nodes and the runtime's library."""

import io
import json
import os
import select
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from orchestrator.errors import NoDeviceError
from tests.devices.stand_in import KINDS, PASS, SHOW_NODES, custom_card, gpu_entry, leasing
from tests.needs import need
from tests.support.projects import REPOSITORY, Outcome
from tests.support.waiting import wait_until


def assert_passed_on_the_idle_card_alone(outcome, host, proof="called from python3"):
    assert (outcome.exit_code, outcome.entry["status"]) == (0, "passed"), outcome
    card, lease, seen = host.cards[-1], outcome.entry["lease"], {}
    for phase in outcome.entry["phases"]:
        if phase["name"] in ("build", "load", "test"):
            lines = (outcome.folder / phase["log"]).read_text().splitlines()
            nodes = {line.removeprefix("node ") for line in lines}
            assert "/dev/null" in nodes
            seen[phase["name"]] = nodes & host.nodes_of(*host.cards)
    assert seen == {"build": set(), "load": set(), "test": host.nodes_of(card)}
    (device,) = lease["devices"]
    assert device == card.uuid or device.startswith(card.pci)
    assert lease["exposure"] == "nodes"
    assert proof in lease["count_proof"]
    assert lease["count_proof"].endswith("PCI address confirmed") == bool(host.kind.address and "python3" in proof)
    assert lease["held_seconds"] > 0


@pytest.mark.parametrize("name", sorted(set(KINDS) - {"hygon"}))
def test_every_vendor_passes_on_docker(project, host, entry, name):
    entry(name)
    assert_passed_on_the_idle_card_alone(project.run(name), host)


def test_hygon_passes_through_nox(project, host, entry):
    entry("hygon", setup="test -x /opt/hyhal/bin/hy-smi", install="if touch /opt/hyhal/new; then false; fi")
    command = [sys.executable, "-m", "nox", "-s", "matrix", "--", "hygon", "--matrix", project.path / "matrix.yaml"]
    done = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)
    print(done.stdout, done.stderr)
    folder = project.path / "reports/latest"
    outcome = Outcome(done.returncode, json.loads((folder / "run.json").read_text()), folder, done.stderr)
    assert_passed_on_the_idle_card_alone(outcome, host)


def test_the_embedded_engine_shows_only_the_leased_card(project, host, install):
    need("unshare")
    install("nvidia")
    project.matrix({"entries": [gpu_entry("nvidia", "host")]})
    assert_passed_on_the_idle_card_alone(project.run("nvidia"), host)


def test_podman_and_an_image_with_neither_python_nor_a_compiler(project, host, install, podman):
    install("hygon")
    scripts = {"shell": "sh", "build": SHOW_NODES, "load": SHOW_NODES, "test": [SHOW_NODES, PASS], "artifacts": []}
    project.matrix({"entries": [gpu_entry("hygon", podman.tiny_image) | scripts]})
    assert_passed_on_the_idle_card_alone(project.run(), host, proof="device nodes that open (weak")


def test_a_vendor_of_the_matrix_is_restricted_by_its_variable(project, docker):
    cards = [custom_card(0, memory_used_mib=999), custom_card(1), custom_card(2)]
    project.write({"tools/list-cards": f"#!/bin/sh\necho '{json.dumps(cards)}'"})
    count = 'echo "$ACME_VISIBLE_DEVICES" | tr , " " | wc -w'
    acme = {"list": "./tools/list-cards", "visible_env": "ACME_VISIBLE_DEVICES", "count": count}
    phases = {"build": 'test -z "$ACME_VISIBLE_DEVICES"', "test": ['test "$ACME_VISIBLE_DEVICES" = 1,2', PASS]}
    project.matrix(
        {"vendors": {"acme": acme}, "entries": [{"image": docker.image, "vendor": "acme", "gpu": 2} | phases]}
    )
    outcome = project.run()
    assert outcome.exit_code == 0, outcome
    assert outcome.entry["lease"]["devices"] == ["acme-1", "acme-2"]


def test_without_a_card_the_entry_is_built_and_the_run_incomplete(project, host, entry):
    entry("hygon", gpu={"wait": "200ms"})
    host.cards[-1].used_mib = 64169
    host.publish()
    busy = project.run("hygon")
    host.publish(first="echo 'No DCU found'; exit 1")
    absent, build_only = project.run("hygon"), project.run("hygon", "--build-only")
    assert [each.exit_code for each in (busy, absent, build_only)] == [3, 3, 0]
    for outcome in (busy, absent, build_only):
        assert (outcome.entry["status"], outcome.entry["evidence"], outcome.entry["lease"]) == ("built", "loaded", None)
        assert [artifact["path"] for artifact in outcome.entry["artifacts"]] == ["count"]
    assert "64169 MiB of memory in use" in busy.entry["reason"]
    assert "No DCU found" in absent.entry["reason"]


@pytest.mark.parametrize(
    ("env", "reason"),
    [
        ({"STAND_IN_EXTRA": 2}, "1 leased, but the container sees 3"),
        ({"STAND_IN_OTHER_CARD": 1}, "0000:8a:00.0 leased, but the container sees 0000:8b:00.0"),
    ],
)
def test_a_wrong_count_or_card_is_an_error_and_no_test_runs(project, entry, env, reason):
    vendor = entry("hygon", count=1, env=env)
    outcome = project.run()
    assert (outcome.exit_code, outcome.entry["status"]) == (3, "error"), outcome
    assert reason in outcome.entry["reason"]
    assert "seccomp=unconfined" in outcome.entry["reason"]
    assert outcome.entry["tests"]["passed"] == 0
    with leasing(vendor):
        pass


def test_an_ascend_chip_that_another_container_has_is_passed_over(project, host, entry):
    entry("ascend")
    host.cards[0].used_mib = 2
    host.publish()
    host.give_to_another_container(host.cards[0])
    outcome = project.run()
    assert_passed_on_the_idle_card_alone(outcome, host)
    (passed_over,) = outcome.entry["lease"]["passed_over"]
    assert passed_over.startswith(host.cards[0].pci) and "-8020" in passed_over


def test_a_job_whose_iluvatar_cards_are_renumbered_gets_its_own(project, host, entry):
    entry("iluvatar")
    host.restrict(2)
    assert_passed_on_the_idle_card_alone(project.run(), host)


@pytest.mark.parametrize(
    ("name", "stub"),
    [
        ("hygon", "/opt/dtk/.hyhal/lib/libhsa-runtime64.so.1"),
        ("ascend", "/usr/local/Ascend/ascend-toolkit/latest/$(uname -m)-linux/devlib/libascend_hal.so"),
    ],
)
def test_a_host_without_the_driver_links_against_the_sdks_copy(project, host, docker, sdk_image, name, stub):
    entry = gpu_entry(name, sdk_image)
    project.matrix({"entries": [entry, entry | {"name": "copy", "setup": f"install -D /stubs/driver.so {stub}"}]})
    without, with_copy = project.run("--build-only").record["entries"]
    assert (without["status"], with_copy["status"]) == ("failed", "built")


def test_another_driver_means_another_build_and_a_users_mount_wins(project, host, entry, tmp_path):
    entry("hygon")
    assert not project.run("--build-only").entry["build_reused"]
    assert project.run("--build-only").entry["build_reused"]
    host.write("opt/hyhal/version", "2")
    assert "the driver" in project.run("--build-only").entry["rebuilt_because"]
    (shutil.copytree(host.root / "opt/hyhal", tmp_path / "mine") / "mine").touch()
    entry("hygon", volumes=f"{tmp_path}/mine:/opt/hyhal/:ro", install="test -e /opt/hyhal/mine")
    assert_passed_on_the_idle_card_alone(project.run(), host)


def test_a_build_can_have_the_card_too_and_device_picks_it(project, host, entry):
    entry("nvidia", gpu={"phases": ["build", "test"]})
    host.cards[1].used_mib = host.cards[0].used_mib = 2
    host.publish()
    outcome = project.run("--device", "1")
    assert outcome.exit_code == 0, outcome
    leases = {step["name"]: step["lease"] and step["lease"]["devices"] for step in outcome.entry["steps"]}
    assert leases == {"build": [host.cards[1].uuid], "load": None, "test": [host.cards[1].uuid]}
    assert "--device=1" in outcome.entry["repeat_command"]
    absent = project.run("--device", "7")
    assert (absent.exit_code, absent.entry["phases"]) == (3, [])
    assert "--device (7)" in absent.entry["reason"]


def test_two_runs_at_once_take_turns(project, entry, tmp_path):
    (shared := tmp_path / "shared").mkdir()
    test = ["mkdir /shared/on-the-card", "sleep 1", "rmdir /shared/on-the-card", PASS]
    vendor = entry("hygon", volumes=f"{shared}:/shared:rw", test=test)
    with leasing(vendor):  # so that both have built, and are waiting, when the card is freed
        runs = [project.start("run", "--json") for _ in range(2)]
        wait_until(lambda: len(list(Path(os.environ["SAMEBUILD_LEASE_DIR"]).glob("wait-*"))) == 2)
    outputs = [run.communicate() for run in runs]
    assert [run.returncode for run in runs] == [0, 0], outputs
    assert all("waiting for 1 idle hygon device" in stderr for _, stderr in outputs)
    leases = [json.loads(stdout)["entries"][0]["lease"] for stdout, _ in outputs]
    first, second = sorted(leases, key=lambda lease: lease["acquired_at"])
    assert first["devices"] == second["devices"]
    assert second["acquired_at"] >= first["acquired_at"] + 1


@pytest.mark.parametrize("engine", ["docker", "embedded"])
def test_after_kill_9_the_card_is_not_free_until_the_container_is_dead(project, install, request, tmp_path, engine):
    image = request.getfixturevalue("docker").image if engine == "docker" else "host"
    (shared := tmp_path / "shared").mkdir()
    os.mkfifo(shared / "alive")
    test = "setsid sh -c 'trap \"\" TERM HUP; exec >/shared/alive; echo on; exec sleep 200' & sleep 200"
    project.matrix({"entries": [gpu_entry("nvidia", image) | {"volumes": f"{shared}:/shared:rw", "test": test}]})
    vendor = install("nvidia")
    # The pipe ends only when the test's background process, which stands for a user of the card, is dead.
    with io.FileIO(os.open(shared / "alive", os.O_RDONLY | os.O_NONBLOCK)) as alive, ExitStack() as stack:
        run = project.start("run")
        wait_until(lambda: select.select([alive], [], [], 0)[0] or run.poll() is not None)
        assert alive.read(3) == b"on\n", run.communicate()
        if engine == "docker":
            # Paused, the container cannot notice its owner's death. That stretches the moment that is tested.
            lock, *_ = (path for path in Path(os.environ["SAMEBUILD_LEASE_DIR"]).glob("*.lock") if path.stat().st_size)
            first_process = json.loads(lock.read_text().splitlines()[0])["occupants"][0]["pid"]
            (container,) = (
                each
                for each in request.getfixturevalue("docker").client.containers.list(ignore_removed=True)
                if each.attrs["State"]["Pid"] == first_process
            )
            container.pause()
            stack.callback(container.unpause)
        run.send_signal(signal.SIGKILL)
        run.wait()
        if engine == "docker":
            with pytest.raises(NoDeviceError, match="left by nvidia-gpu"), leasing(vendor, wait_seconds=0.3):
                pass
            stack.close()
        with leasing(vendor, wait_seconds=60):
            assert alive.read(1) == b"", "the card was free while a process of the container lived"
