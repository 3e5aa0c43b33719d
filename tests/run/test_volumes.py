"""A volume is the user's. It may hide source files, but samebuild neither changes it nor takes it for the source."""

import pytest


@pytest.fixture
def volume(tmp_path):
    """Writable. The test fails if it is changed."""
    (folder := tmp_path / "volume").mkdir()
    (folder / "file").write_text("mine")
    yield {"source": str(folder), "writable": True}
    assert {path.name: path.read_text() for path in folder.iterdir()} == {"file": "mine"}


def said(stored, name="e"):
    assert stored.entry(name).status == "passed", stored.entry(name).reason
    return (stored.folder / f"entries/{name}/test.log").read_text()


def test_the_tests_get_todays_version_of_files_that_were_hidden_from_the_build(run, image, project, volume):
    volumes = [volume | {"target": "/src/data", "phases": "build"}]
    entry = {"setup": "true", "build": "true", "volumes": volumes, "test": "cat data/own", "junit": False}
    for text in "12":
        project.write({"data/own": text})
        assert said(run({"e": entry}, image=image)) == text


def test_sources_are_never_placed_in_a_volume_or_removed_from_it(run, image, project, volume):
    (project.path / "link").symlink_to("data")
    file = volume | {"source": f"{volume['source']}/file"}
    entries = {
        "link": {"volumes": [volume | {"target": "/src/link", "phases": "test"}]},
        "dots": {"volumes": [volume | {"target": "/src/.//data/"}]},
        "file": {"volumes": [file | {"target": "/src/link/file", "phases": "test"}]},
        "led": {
            "setup": "rm -r data; ln -s /models data",
            "inputs": {"build": "!data/file"},
            "volumes": [volume | {"target": "/models", "phases": ["build", "test"]}],
        },
    }
    entries = {name: {"setup": "true", "test": "cat data/file", "junit": False} | own for name, own in entries.items()}
    for text in "12":
        project.write({"data/file": text, "data/other": text})
        stored = run(entries, image=image)
        assert {said(stored, name) for name in entries} == {"mine"}


@pytest.mark.parametrize("target", ["/matrix", "/matrix/results/", "/matrix/results/kept"])
def test_a_volume_that_would_be_emptied_with_the_results_is_refused(run, volume, target):
    result = run({"e": {"volumes": [volume | {"target": target}], "test": "true"}}).entry("e")
    assert result.status == "error" and "overlaps $MATRIX_RESULTS" in result.reason


def test_a_link_of_the_source_never_replaces_the_folder_that_holds_a_volume(run, image, project, volume):
    (project.path / "data").symlink_to("/mnt/large")
    entry = {"volumes": [volume | {"target": "/src/data/models"}], "test": "cat data/models/file", "junit": False}
    assert said(run({"e": entry}, image=image)) == "mine"


def test_an_absolute_link_leads_a_volume_to_a_place_inside_and_never_to_the_host(run, image, project, volume, tmp_path):
    (project.path / "data").symlink_to(elsewhere := tmp_path / "elsewhere")
    elsewhere.mkdir()
    volumes = [volume | {"target": "/src/data/models", "phases": "test"}]
    entry = {"setup": f"mkdir -p {elsewhere}", "volumes": volumes, "test": "cat data/models/file", "junit": False}
    stored = run({"e": entry}, image=image)
    assert not list(elsewhere.iterdir()) and said(stored) == "mine"
