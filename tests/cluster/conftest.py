import json
import os

import pytest

from orchestrator.matrix.load import load_matrix
from tests.cluster.labs import Lab
from tests.devices.stand_in import custom_card

pytest.importorskip("distributed")

VENDORS = {
    name: {
        "list": f"./tools/list-cards {name}",
        "visible_env": "CARDS",
        "count": 'echo "$CARDS" | tr , " " | wc -w',
    }
    for name in ("acme", "zeta", "rare")
}


@pytest.fixture(scope="session")
def shared_lab(tmp_path_factory):
    """`builder` has no card. `alpha` and `beta` have a stand-in NVIDIA and an acme card each, and `beta` a zeta."""
    with Lab(tmp_path_factory.mktemp("lab")) as lab:
        lab.add_worker("builder")
        lab.add_worker("alpha", nvidia_cards=1).give_cards("acme", [custom_card(0, arch="a1")])
        lab.add_worker("beta", nvidia_cards=1).give_cards("acme", [custom_card(0, arch="a1")])
        lab.workers["beta"].give_cards("zeta", [custom_card(0, id="zeta-0")])
        yield lab


@pytest.fixture
def lab(shared_lab):
    yield shared_lab.ready()
    for member in shared_lab.members:
        print(f"--- {member.name}\n{member.log}")


@pytest.fixture
def lab_docker(lab, docker_daemon):
    """Otherwise no worker reaches a daemon."""
    link = lab.root / "docker.sock"
    link.symlink_to(docker_daemon.host.removeprefix("unix://"))
    yield docker_daemon
    link.unlink()


@pytest.fixture
def write_matrix(project, request):
    """Entries by name, on the host's toolchain. A source of its own keeps a test from another's cached builds."""

    def write(entries):
        named = [{"name": name, **keys} for name, keys in entries.items()]
        lister = f"#!/bin/sh\ncat \"$1.json\" 2>/dev/null || echo '{json.dumps([])}'\n"
        project.write({"tools/list-cards": lister, "test-name": f"{request.node.name} {os.getpid()}"})
        defaults = {"image": "host", "junit": False, "device_code": False}
        project.matrix({"vendors": VENDORS, "defaults": defaults, "entries": named})
        return load_matrix(project.path / "matrix.yaml")

    return write


@pytest.fixture
def run(lab, write_matrix):
    """Runs entries on the shared lab, with this process as the client."""

    def run(entries, *, observer=None):
        with lab.running(write_matrix(entries), observer) as running:
            return running.result()

    return run
