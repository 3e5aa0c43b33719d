"""`--changed-since`: "not affected" is a claim that every input of an entry is as it was."""

import pytest

from orchestrator.matrix.load import load_matrix
from orchestrator.workflows.affected import affected_entries
from orchestrator.workflows.checkout import Checkout
from tests.support.reports import junit


def affected(project, files):
    """After an edit, which is then undone."""
    project.write(files)
    found = affected_entries(Checkout(load_matrix(project.path / "matrix.yaml"), project.path / "reports"), "HEAD")
    project.git("checkout", "-q", ".")
    project.git("clean", "-qfd")
    return " ".join(found)


@pytest.mark.parametrize("engine", ["embedded", "docker"])
def test_paths_skip_an_entry_only_for_files_that_it_is_known_not_to_read(project, request, engine):
    image = "host" if engine == "embedded" else request.getfixturevalue(engine).image
    entries = [
        {"name": "hip", "paths": "hip", "build": "cat hip/a", "test": junit()},
        {"name": "cuda", "paths": "cuda", "build": "cat hip/shared", "test": ["cat hip/data", junit()]},
        {"name": "any", "build": "true"},
    ]
    project.matrix({"defaults": {"image": image}, "entries": entries})
    project.write(dict.fromkeys(["hip/a", "hip/shared", "hip/data", "cuda/a", "README"], "1"))
    project.commit()
    assert affected(project, {}) == ""
    assert affected(project, {"hip/a": "2"}) == "hip cuda any"
    assert project.run().exit_code == 0
    assert affected(project, {"README": "2"}) == "any"
    assert affected(project, {"cuda/a": "2"}) == "cuda any"
    for edit in ({"hip/shared": "2"}, {"hip/data": "2"}, {"hip/new": "2"}, {"hip/a": ""}):
        assert affected(project, edit) == "hip cuda any"
    project.write({"hip/a": "2"})
    outcome = project.run("--changed-since", "HEAD")
    assert [entry["affected"] for entry in outcome.entries.values()] == [True, False, True]
    assert (outcome.exit_code, outcome.entries["cuda"]["reason"]) == (0, "not affected")
    assert "hip is affected: hip/a changed" in outcome.stderr


def test_each_kind_of_input_counts_and_an_unknown_one_runs_the_entry(project, tmp_path):
    (tmp_path / "outside").mkdir()
    entries = {
        "plain": {},
        "folder": {"sources": {"x": "extra"}},
        "pinned": {"sources": {"x": {"git": "https://x.invalid/x", "ref": "a" * 40}}},
        "volume": {"volumes": "./data:/data"},
        "recipe": {"image": {"dockerfile": "image/Dockerfile"}},
        "branch": {"sources": {"x": {"git": "https://x.invalid/x", "ref": "main"}}},
        "outside": {"sources": {"x": "../outside"}},
        "models": {"volumes": "../outside:/data"},
    }
    defaults = {"image": "host", "build": "true", "test": "true", "inputs": ["src", "!src/hygon"]}
    matrix = {"defaults": defaults, "entries": [{"name": name, **keys} for name, keys in entries.items()]}
    project.matrix(matrix)
    project.write(dict.fromkeys(["src/a", "src/hygon/a", "extra/a", "data/a", "image/Dockerfile", "image/a"], "1"))
    project.commit()
    unknown = "branch outside models"
    assert affected(project, {"src/hygon/a": "2", "src/hygon/new": "2"}) == unknown
    assert affected(project, {"src/a": "2"}) == " ".join(entries)
    for file, name in {"extra/a": "folder", "data/a": "volume", "data/new": "volume", "image/a": "recipe"}.items():
        assert affected(project, {file: "2"}) == f"{name} {unknown}"
    matrix["entries"][0]["env"] = {"A": "1"}
    matrix["entries"].append({"name": "new"})
    project.matrix(matrix)
    assert affected(project, {}) == f"plain {unknown} new"
