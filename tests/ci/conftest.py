import sys

import pytest

from orchestrator.cli import main
from tests.ci.stand_in_api import StandInApi

# The real one has its own tests, and would install every dependency once for each job.
INSTALL = f"""\
mkdir -p "$1/bin"
printf '#!/bin/sh\\nexec "{sys.executable}" -m orchestrator "$@"\\n' >"$1/bin/samebuild"
chmod +x "$1/bin/samebuild"
"""


@pytest.fixture
def api(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with StandInApi() as server:
        yield server
        server.shutdown()


@pytest.fixture
def set_up(project):
    """Commits a matrix, some files and what `init --ci` writes for them."""

    def set_up(matrix, files):
        project.write(files)
        project.matrix(matrix)
        assert main(["init", str(project.path), "--ci", "github", "--ci", "gitlab"]) == 0
        for script in project.path.rglob("samebuild-install.sh"):
            script.write_text(INSTALL)
        project.commit()

    return set_up
