"""What a step is given, and what the run says about it."""

from orchestrator.plan import planning


def test_a_dot_stands_for_every_file(run, project):
    project.write({"a": "1", "docs/a": "1"})
    entry = {"inputs": {"build": [".", "!docs"]}, "build": "[ -e a ]; [ ! -e docs ]"}
    assert run({"e": entry}).entry("e").status == "built"


def test_a_failure_for_a_withheld_file_names_inputs(run, project):
    project.write({"env.sh": "true", "requirements.txt": "r"})
    entry = {"inputs": {"setup": "requirements.txt"}, "setup": "cat absent"}
    stored = run({"withheld": entry | {"activate": "env.sh"}, "absent": entry})
    assert stored.entry("withheld").reason.endswith("its log names env.sh, which `inputs` leaves out")
    assert stored.entry("absent").reason == "setup failed with exit 1"


def test_an_edit_is_not_called_a_commit(run, project):
    project.write({"a": "1", "docs/a": "1", ".gitignore": "matrix.yaml\n"})
    project.commit()
    entry = {"inputs": {"build": "!docs"}, "build": "git status", "reuse": True}
    run({"e": entry})
    for name, because in (("docs/a", "what `git status` says changed"), ("a", "a changed")):
        project.write({name: "2"})
        assert run({"e": entry}).entry("e").rebuilt_because == because


def test_a_saved_source_brings_no_variable_of_another_vendor(run, docker, monkeypatch):
    monkeypatch.setattr(planning, "_LARGE_FILES", 0)
    top = {"vendors": {"acme": {"list": "echo []", "visible_env": "CARDS"}}}
    entries = {"acme": {"vendor": "acme", "build": "true"}, "cpu": {"build": '[ -z "${CARDS+set}" ]'}}
    for name in entries:
        assert run(entries, image=docker.tiny_image, top=top, selectors=[name]).entry(name).status == "built"


def test_a_file_that_a_volume_shows_is_not_called_unopened(project):
    project.write({"data/x": "1"})
    entry = {"name": "e", "image": "host", "volumes": "data:/data", "build": "cp /data/x out", "artifacts": "out"}
    project.matrix({"entries": [entry]})
    project.commit()
    project.write({"data/x": "2"})
    (change,) = project.run("--against", "HEAD").record["changes"]
    assert change["comparison"]["verdict"] == "different" and not change["unopened"]
