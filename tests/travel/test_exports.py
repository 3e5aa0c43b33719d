"""`run --export` and `run --from`, between two checkouts with a cache folder each."""

import json
import shutil
import signal

import pytest

from orchestrator.folders import read_cached, write_cached
from orchestrator.matrix.load import load_matrix
from orchestrator.plan.options import Options
from orchestrator.workflows.running import run_matrix
from tests.support.projects import Outcome, Project
from tests.support.reports import junit
from tests.support.waiting import wait_until

RANDOM = "cat /proc/sys/kernel/random/uuid"
LIB = {
    "name": "lib",
    "image": "host",
    "inputs": {"setup": ["needs"]},
    "setup": f"{RANDOM} >$MATRIX_PREFIX/dependency",
    "build": "echo compiling; cat word $MATRIX_PREFIX/dependency >out",
    "artifacts": ["out"],
    "test": f'grep -f $MATRIX_PREFIX/dependency out; grep "$(cat word)" out; {junit(a="pass", b="skip")}',
}


def run(project, against=None, **options):
    stored = run_matrix(load_matrix(project.path / "matrix.yaml"), ["all"], against=against, options=Options(**options))
    return Outcome(stored.run.exit_code, json.loads((stored.folder / "run.json").read_text()), stored.folder, "")


class Sides:
    def __init__(self, project, *entries):
        self.builder, self.folder = project, project.path / "out 出"
        project.matrix({"entries": list(entries)})
        project.write({"word": "one\n", "needs": "x"})
        project.commit()

    def export(self, against=None):
        return run(self.builder, against, build_only=True, export_to=self.folder)

    def files(self):
        return {path: path.stat().st_mtime_ns for path in self.folder.glob("*/files/??/*")}

    def tester(self):
        """A copy elsewhere, into which the export comes without its hidden files, as from a CI service."""
        path = self.builder.path.with_name("tester")
        shutil.rmtree(path, ignore_errors=True)
        shutil.copytree(self.builder.path, path, ignore=shutil.ignore_patterns("reports", ".gitignore"))
        return Project(path)

    def test(self, against=None, tester=None):
        tester = tester or self.tester()
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("SAMEBUILD_CACHE_DIR", f"{tester.path}-cache")
            patch.delenv("TOKEN", raising=False)
            return run(tester, against, builds_from=tester.path / self.folder.name)


def test_the_other_host_builds_nothing_and_reports_the_same(project, docker):
    sides = Sides(project, LIB | {"image": docker.tiny_image, "shell": "sh"})
    local = run(project, export_to=sides.folder)
    (manifest,) = sides.folder.glob("*/entries/*")
    fields = read_cached(manifest)
    for step in fields["steps"]:
        step["record"]["host"] = "builder"
    write_cached(manifest, fields)

    moved = sides.test()

    assert (moved.exit_code, moved.entry["status"]) == (0, "passed")
    assert [moved.entry[key] for key in ("artifacts", "tests", "toolchain", "inputs")] == [
        local.entry[key] for key in ("artifacts", "tests", "toolchain", "inputs")
    ]
    assert [(step["name"], step["reused"], step["host"]) for step in moved.entry["steps"]] == [
        ("setup", True, "builder"),
        ("build", True, "builder"),
        ("test", False, moved.record["host"]),
    ]
    assert (moved.folder / "entries/lib/build.log").read_text() == "compiling\n"
    assert sum(path.stat().st_size for path in sides.files()) < 500_000


def test_after_an_edit_only_the_builds_files_are_new_and_the_old_ones_go(project):
    sides = Sides(project, LIB)
    sides.export()
    first = sides.files()
    setup = read_cached(sides.folder / "samebuild-export/entries/lib")["shipment"]["packs"][0]["sha256"]
    project.write({"word": "two\n"})

    sides.export()

    kept = dict(first.items() & sides.files().items())
    assert setup in [path.name for path in kept]
    assert (len(sides.files()), len(kept)) == (len(first), len(first) - 2)  # the build's pack and its artifact
    assert sides.test().exit_code == 0


def test_a_difference_is_named_and_refused(project):
    sides = Sides(project, LIB | {"optional": True})
    sides.export()
    tester = sides.tester()
    tester.write({"word": "two\n", "new": ""})
    tester.matrix({"entries": [LIB | {"optional": True, "env": {"A": "1"}}, LIB | {"name": "other"}]})
    tester.git("commit", "-qam", "Edit")

    outcome = sides.test(tester=tester)

    assert (outcome.exit_code, {entry["status"] for entry in outcome.entries.values()}) == (3, {"error"})
    reason = outcome.entries["lib"]["reason"]
    assert "another matrix (`env`); and another source (matrix.yaml, new only here, word); and commit" in reason
    assert "has no build of it" in outcome.entries["other"]["reason"]


def test_every_damaged_or_missing_file_is_refused_even_where_the_build_is_cached(project):
    sides = Sides(project, LIB)
    sides.export()
    assert sides.test().exit_code == 0
    largest = sorted(sides.files(), key=lambda path: path.stat().st_size)

    for path, content in (
        (largest[-1], b"x"),
        (largest[0], None),
        (sides.folder / "samebuild-export/entries/lib", b""),
    ):
        path.rename(aside := path.with_name("aside"))
        if content is not None:
            path.write_bytes(content)
        entry = sides.test().entry
        aside.replace(path)
        assert (entry["status"], entry["tests"]["passed"]) == ("error", 0)
        assert entry["reason"].startswith("the export is damaged") and path.name in entry["reason"]


def test_a_failed_build_is_reported_with_its_log_and_the_baseline_travels_too(project):
    sides = Sides(project, LIB, LIB | {"name": "broken", "build": "echo error: no; grep one word >out"})
    project.write({"word": "two\n"})
    assert sides.export(against="HEAD").exit_code == 1

    outcome = sides.test(against="HEAD")

    assert [entry["status"] for entry in outcome.entries.values()] == ["passed", "failed"]
    assert (outcome.folder / "entries/broken/build.log").read_text() == "error: no\n"
    lib = outcome.record["changes"][0]
    assert (lib["baseline_status"], lib["comparison"]["verdict"]) == ("passed", "different")


def test_a_secret_is_not_exported_and_not_needed_by_the_tester(project, monkeypatch):
    entry = LIB | {"secrets": {"setup": ["TOKEN"]}}
    leaky = entry | {"name": "leaky", "setup": f"{LIB['setup']}; echo $TOKEN >$HOME/.netrc"}
    sides = Sides(project, entry | {"setup": f"{LIB['setup']}; echo $TOKEN"}, leaky)

    monkeypatch.setenv("TOKEN", "hush-0123456789abcdef")
    built = sides.export()

    assert "may hold a secret" in built.entries["leaky"]["reason"]
    assert [entry["status"] for entry in sides.test().entries.values()] == ["passed", "error"]
    assert len(sides.files()) == 5  # two packs, two logs and an artifact


def test_an_export_that_was_killed_offers_the_finished_entries_and_no_other(project):
    sides = Sides(project, LIB, LIB | {"name": "slow", "build": "sleep 600"})
    process = project.start("run", "all", "-j2", "--build-only", "--export", sides.folder)
    wait_until(lambda: (sides.folder / "samebuild-export/entries/lib").exists())
    process.send_signal(signal.SIGKILL)

    assert [entry["status"] for entry in sides.test().entries.values()] == ["passed", "error"]


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["--from", "."], "holds no samebuild-export"),
        (["--from", "a", "--export", "b"], "builds nothing"),
        (["--export", "matrix.yaml/a"], "cannot write"),
    ],
)
def test_bad_options_are_refused_before_anything_runs(project, args, words):
    project.matrix({"entries": [LIB]})
    done = project.samebuild("run", *args)
    assert (done.returncode, words in done.stderr, (project.path / "reports").exists()) == (2, True, False)
