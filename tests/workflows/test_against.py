"""`samebuild run --against`, `--require` and `--ref`."""

import hashlib

import pytest

from tests.support.projects import Project
from tests.support.reports import junit

COPY = {"name": "lib", "image": "host", "build": "sh make.sh >out.txt", "artifacts": ["out.txt"]}


@pytest.fixture
def committed(project):
    project.matrix({"entries": [COPY]})
    project.write({"make.sh": "echo old"})
    project.commit()
    return project


def change(outcome):
    (only,) = outcome.record["changes"]
    return only


def md5(text):
    return hashlib.md5(text.encode()).hexdigest()


def test_uncommitted_work_is_set_beside_a_commit_and_left_alone(committed):
    committed.write({"make.sh": "echo new", "staged": "x"})
    committed.git("add", "staged")
    before = committed.git("status", "--porcelain")
    outcome = committed.run("--against", "HEAD")
    assert (outcome.exit_code, change(outcome)["comparison"]["verdict"]) == (0, "different")
    assert [each["name"] for each in change(outcome)["differences"]] == ["make.sh", "staged"]
    assert outcome.stderr.startswith("first the baseline, HEAD\n[lib]")
    assert "\nthen the work tree\n[lib]" in outcome.stderr
    assert committed.git("status", "--porcelain") == before
    assert (committed.path / "reports/latest").resolve() == outcome.folder.resolve()
    assert committed.run("--against", "HEAD", "--require", "stamps-only").exit_code == 1


def test_a_stored_run_is_not_built_again(committed):
    first = committed.run()
    committed.write({"make.sh": "echo old # reworded"})
    outcome = committed.run("--against", "latest", "--require", "identical")
    assert (outcome.exit_code, change(outcome)["baseline_run"]) == (0, first.record["id"])
    assert len(list(committed.path.glob("reports/2*"))) == 2


def test_a_baseline_that_does_not_build_proves_nothing(committed):
    committed.write({"make.sh": "echo old; exit 1"})
    committed.commit()
    committed.write({"make.sh": "echo old"})
    outcome = committed.run("--against", "HEAD", "--require", "identical")
    assert (outcome.exit_code, change(outcome)["comparison"]) == (1, None)
    assert "--require identical" in outcome.stderr


def test_the_commit_is_built_with_its_own_matrix(project):
    for word, outcome in (("old", "fail"), ("new", "pass")):
        settings = {"build": "echo $WORD >out.txt", "env": {"WORD": word}, "test": junit(sum=outcome)}
        project.matrix({"entries": [COPY | settings]})
        project.commit()
    found = change(project.run("--against", "HEAD~"))
    assert (found["baseline_status"], found["tests"]["fixed"]) == ("failed", ["sum"])
    assert {"kind": "environment", "name": "WORD", "old": "old", "new": "new"} in found["differences"]


def test_ref_builds_a_commit_of_a_source_in_a_subfolder_with_its_submodule(project, tmp_path):
    module = Project(tmp_path / "module")
    module.write({"word": "old\n"})
    module.commit()
    project.git("-c", "protocol.file.allow=always", "submodule", "--quiet", "add", str(module.path), "源 码/module")
    project.write({"源 码/make.sh": "cat module/word"})
    old = project.commit()
    project.write({"源 码/make.sh": "echo new", "源 码/module/word": "edited\n"})
    project.matrix({"source": "源 码", "entries": [COPY]})
    outcome = project.run("--ref", old)
    assert outcome.entry["artifacts"][0]["md5"] == md5("old\n")
    assert (outcome.record["source"]["commit"], outcome.record["source"]["dirty"]) == (old, False)
    assert f"--ref {old[:12]}" in outcome.entry["repeat_command"]


def test_two_commits_can_be_compared_whatever_the_work_tree_holds(committed):
    committed.write({"README": "words"})
    committed.commit()
    committed.write({"make.sh": "exit 1"})
    assert committed.run("--ref", "HEAD", "--against", "HEAD~", "--require", "identical").exit_code == 0


def test_with_nothing_affected_nothing_is_built_and_nothing_is_required(committed):
    committed.matrix({"entries": [COPY | {"paths": ["make.sh"]}]})
    committed.commit()
    outcome = committed.run("--against", "HEAD", "--changed-since", "HEAD", "--require", "identical")
    assert (outcome.exit_code, outcome.entry["reason"]) == (0, "not affected")


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["--against", "nope"], "not a commit, and no run 'nope'"),
        (["--ref", "nope"], "no commit 'nope'"),
        (["--require", "identical"], "needs --against"),
    ],
)
def test_a_bad_name_is_refused_before_any_build(committed, args, words):
    done = committed.samebuild("run", *args)
    assert done.returncode == 2
    assert words in done.stderr
    assert not (committed.path / "reports").exists()


def test_an_artifact_that_was_edited_in_place_is_reported_in_every_run_that_shares_it(committed):
    first, latest = committed.run(), committed.run()
    (copy := latest.folder / latest.entry["artifacts"][0]["file"]).chmod(0o644)
    copy.write_text("odd\n")
    assert "copy of out.txt was altered" in committed.samebuild("report", first.record["id"]).stderr
    committed.write({"make.sh": "echo new"})
    assert "copy of out.txt was altered" in change(committed.run("--against", first.record["id"]))["reason"]
    said = committed.samebuild("compare", first.record["id"], "latest")
    assert said.returncode != 0 and "was altered" in said.stdout + said.stderr


@pytest.mark.parametrize("engine", ["embedded", "docker"])
def test_each_commit_gets_its_own_version_of_a_tracked_volume(project, request, engine):
    image = "host" if engine == "embedded" else request.getfixturevalue(engine).image
    project.matrix({"entries": [COPY | {"image": image, "volumes": "./data:/data"}]})
    project.write({"make.sh": "cat /data/*", "data/a": "old\n", "data/model": "model\n", ".gitignore": "model"})
    project.commit()
    assert change(project.run("--against", "HEAD"))["comparison"]["verdict"] == "identical"
    project.write({"data/a": "new\n", "data/b": "more\n"})
    project.commit()
    assert project.run("--ref", "HEAD~").entry["artifacts"][0]["md5"] == md5("old\nmodel\n")
    assert change(project.run("--against", "HEAD~"))["comparison"]["verdict"] == "different"
