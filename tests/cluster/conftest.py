import json
import os

import pytest

from orchestrator.cluster.folder import open_folder
from orchestrator.execute.observer import Observer
from orchestrator.matrix.load import load_matrix
from orchestrator.plan.options import Options
from orchestrator.workflows.recording import Session
from orchestrator.workflows.running import run_matrix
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
    """`alpha` has an acme card, `beta` two zeta cards, and `gamma` none. Only `gamma` can reach Docker."""
    root = tmp_path_factory.mktemp("lab")
    with Lab(root) as lab:
        lab.add_worker("alpha").give_cards("acme", [custom_card(0, arch="a1")])
        lab.add_worker("beta").give_cards("zeta", [custom_card(index, id=f"zeta-{index}") for index in range(2)])
        lab.add_worker("gamma", env={"DOCKER_HOST": f"unix://{root}/docker.sock"})
        yield lab


@pytest.fixture
def lab(shared_lab):
    yield shared_lab.ready()
    for member in shared_lab.members:
        print(f"--- {member.name}\n{member.log}")


@pytest.fixture
def gamma_docker(lab, docker_daemon):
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
        project.matrix({"vendors": VENDORS, "defaults": {"image": "host", "junit": False}, "entries": named})
        return load_matrix(project.path / "matrix.yaml")

    return write


@pytest.fixture
def run(lab, write_matrix):
    """Runs entries on the shared lab, with this process as the client."""
    from orchestrator.cluster.placement import Cluster

    def run(entries, *, observer=None, parallel=None, **options):
        session = Session(placement=Cluster(open_folder(lab.folder), parallel), observer=observer or Observer())
        return run_matrix(write_matrix(entries), session=session, options=Options(**options))

    return run
