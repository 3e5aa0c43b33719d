"""Whole runs on real engines, with stand-ins for the smi tool, sysfs, the nodes and the runtime's library."""

import io
import json
import os
import select
import shutil
import signal
import subprocess
import sys
import tarfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from orchestrator.errors import NoDeviceError
from tests.devices.stand_in import KINDS, custom_card, leasing
from tests.needs import need
from tests.support.projects import REPOSITORY, Outcome
from tests.support.waiting import wait_until

SHOW_NODES = "find /dev ! -type d | sed 's/^/node /'"
PASS = """echo '<testsuite><testcase name="kernel"/></testsuite>' >"$MATRIX_RESULTS/tests.xml" """
# NVIDIA's library is missing on purpose: it comes with the host's driver. Hygon's is found only after activation.
IMAGE_LIBRARIES = (
    "opt/rocm/lib/libamdhip64.so",
    "opt/dtk/hip/lib/libamdhip64.so",
    "opt/maca/lib/libmcruntime.so",
    "usr/local/musa/lib/libmusart.so",
    "usr/local/corex/lib64/libcudart.so",
    "usr/local/neuware/lib64/libcnrt.so",
    "usr/lib/libascendcl.so",
)
DTK_ACTIVATION = b'export LD_LIBRARY_PATH="$(dirname "${BASH_SOURCE[0]}")/hip/lib:$LD_LIBRARY_PATH"\n'


@pytest.fixture(scope="module")
def sdk_image(docker_daemon, count_libraries):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for path in IMAGE_LIBRARIES:
            tar.add(count_libraries / Path(path).name, path)
        activation = tarfile.TarInfo("opt/dtk/env.sh")
        activation.size = len(DTK_ACTIVATION)
        tar.addfile(activation, io.BytesIO(DTK_ACTIVATION))
    container = docker_daemon.client.containers.create(docker_daemon.image, "true")
    try:
        container.put_archive("/", archive.getvalue())
        return container.commit(changes="ENV NVIDIA_VISIBLE_DEVICES=all").id
    finally:
        container.remove()


@pytest.fixture
def install(host, count_libraries):
    """Gives the host a vendor's cards, of which only the last is idle."""

    def install(name, count=3):
        vendor = host.install(name, count)
        for card in host.cards[:-1]:
            card.used_mib = 60000
        host.publish()
        (driver := host.root / "usr/local/nvidia/lib64").mkdir(parents=True)
        shutil.copy(count_libraries / "libcuda.so.1", driver)
        return vendor

    return install


@pytest.fixture
def entry(project, install, docker, sdk_image):
    """Writes a matrix with one entry, and installs its vendor."""

    def entry(name, count=3, **changes):
        project.matrix({"entries": [gpu_entry(name, sdk_image) | changes]})
        return install(name, count)

    return entry


def gpu_entry(name, image):
    return {
        "name": f"{name}-gpu",
        "image": image,
        "vendor": name,
        "arch": KINDS[name].arch,
        "gpu": {"count": 1, "wait": "60s"},
        "build": [SHOW_NODES, 'test "$NVIDIA_VISIBLE_DEVICES" = void', "echo kernel >kernel.bin"],
        "load": SHOW_NODES,
        "test": [SHOW_NODES, "test -f kernel.bin", PASS],
        "artifacts": "kernel.bin",
    }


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
    assert lease["held_seconds"] > 0


@pytest.mark.parametrize("name", sorted(set(KINDS) - {"hygon"}))
def test_every_vendor_passes_on_docker(project, host, entry, name):
    entry(name)
    assert_passed_on_the_idle_card_alone(project.run(name), host)


def test_hygon_passes_through_nox(project, host, entry):
    entry("hygon", install="test ! -e /opt/hyhal", test=[SHOW_NODES, "test -x /opt/hyhal/bin/hy-smi", PASS])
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
    project.matrix({"entries": [gpu_entry("hygon", podman.tiny_image) | {"shell": "sh"}]})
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
        assert [artifact["path"] for artifact in outcome.entry["artifacts"]] == ["kernel.bin"]
    assert "64169 MiB of memory in use" in busy.entry["reason"]
    assert "No DCU found" in absent.entry["reason"]


def test_a_wrong_count_is_an_error_and_no_test_runs(project, entry):
    vendor = entry("metax", env={"STAND_IN_EXTRA": 2})
    outcome = project.run()
    assert (outcome.exit_code, outcome.entry["status"]) == (3, "error"), outcome
    assert "1 leased, but the container sees 3" in outcome.entry["reason"]
    assert outcome.entry["tests"]["passed"] == 0
    with leasing(vendor):
        pass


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
