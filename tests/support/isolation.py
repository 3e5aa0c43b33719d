"""The variables that keep a test apart from the developer's home, caches, daemon and CI system."""

import os
import sys
from pathlib import Path

_FOREIGN_PREFIXES = ("GITHUB_", "GITLAB_", "CI_", "RUNNER_", "DOCKER_", "CONTAINER_", "XDG_", "MATRIX_", "CCACHE_")
_FOREIGN_NAMES = {"CI", "FORCE_COLOR", "NO_COLOR", "GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE", "CC", "CXX"}


def isolate(monkeypatch, folder):
    """Point everything that samebuild reads or writes for a user at `folder`."""
    for name in list(os.environ):
        if name in _FOREIGN_NAMES or name.startswith(_FOREIGN_PREFIXES) or name.endswith("_VISIBLE_DEVICES"):
            monkeypatch.delenv(name)
    (folder / "home").mkdir()
    # A version manager's shim is slow, and finds no interpreter once HOME has moved.
    path = [str(Path(sys.executable).parent), *(part for part in os.get_exec_path() if Path(part).name != "shims")]
    variables = {
        "HOME": folder / "home",
        "PATH": os.pathsep.join(dict.fromkeys(path)),
        "SAMEBUILD_CACHE_DIR": folder / "cache",
        "SAMEBUILD_LEASE_DIR": folder / "leases",
        "DOCKER_HOST": f"unix://{folder}/no-engine.sock",
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_AUTHOR_NAME": "Test",
        "GIT_AUTHOR_EMAIL": "test@example.invalid",
        "GIT_COMMITTER_NAME": "Test",
        "GIT_COMMITTER_EMAIL": "test@example.invalid",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
