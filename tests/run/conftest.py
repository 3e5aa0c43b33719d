import pytest

from orchestrator.matrix.load import load_matrix
from orchestrator.plan.options import Options
from orchestrator.workflows.running import run_matrix


@pytest.fixture(params=["embedded", "docker"])
def image(request):
    return "host" if request.param == "embedded" else request.getfixturevalue("docker").image


@pytest.fixture
def run(project):
    """Runs entries, given by name, in this process. `image` defaults to the host."""

    def run(entries, *, image="host", selectors=(), top=None, **options):
        named = [{"name": name, **keys} for name, keys in entries.items()]
        project.write({".gitignore": "matrix.yaml\n"})
        project.matrix({"defaults": {"image": image}, "entries": named, **(top or {})})
        return run_matrix(load_matrix(project.path / "matrix.yaml"), selectors, options=Options(**options))

    return run
