import json
import os
import subprocess
from contextlib import closing

import pytest

from orchestrator.engines.docker_engine import DockerEngine
from tests.needs import lacking
from tests.support.projects import Outcome

pytest.register_assert_rewrite("tests.faults.aftermath")


@pytest.fixture(autouse=True)
def _leave_the_daemon_as_found(isolated, monkeypatch):
    """A daemon that was named by a variable outlives the tests."""
    yield
    if host := os.environ.get("SAMEBUILD_TEST_DOCKER"):
        monkeypatch.setenv("DOCKER_HOST", host)
        with closing(DockerEngine()) as engine:
            for resource in engine.resources():
                resource.remove()


@pytest.fixture
def entries(project):
    """Writes a matrix of entries, given by name, with defaults."""

    def write(named, **defaults):
        project.write({".gitignore": "matrix.yaml\n__pycache__\n"})
        project.matrix({"defaults": defaults, "entries": [{"name": name, **keys} for name, keys in named.items()]})

    return write


@pytest.fixture
def finish(project):
    """Waits for a process that was started with `--json`."""

    def wait(process):
        stdout, stderr = process.communicate(timeout=120)
        assert stdout, f"no record; exit {process.returncode}:\n{stderr}"
        assert "Traceback" not in stderr, stderr
        record = json.loads(stdout)
        return Outcome(process.returncode, record, project.path / "reports" / record["id"], stderr)

    return wait


@pytest.fixture
def small_disk():
    """Mounts a file system of a few MiB on a folder; again to resize it."""
    folders = []

    def mount(folder, mib):
        folder.mkdir(parents=True, exist_ok=True)
        options = f"{'remount,' * (folder in folders)}size={mib}m"
        done = subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", folder], capture_output=True, text=True)
        if done.returncode:
            lacking(f"a small file system cannot be mounted here: {done.stderr}")
        folders.extend({folder} - set(folders))

    yield mount
    for folder in filter(os.path.ismount, folders):
        subprocess.run(["umount", "--lazy", folder], check=True)
