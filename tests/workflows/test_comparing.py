"""`samebuild compare` on files, folders and real runs."""

import json
import shutil
import zipfile

import pytest

from orchestrator.cli import main
from tests.needs import need
from tests.support.isolation import isolate
from tests.support.projects import Project
from tests.support.reports import junit


def entry(name, **settings):
    return {
        "name": name,
        "image": "host",
        "reuse": True,
        "build": "echo steady >out.txt",
        "artifacts": ["out.txt"],
    } | settings


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """A project with the runs `old`, `new` and `narrow`, made in that order."""
    need("git", "gcc")
    with pytest.MonkeyPatch.context() as patch:
        isolate(patch, tmp_path_factory.mktemp("user"))
        project = Project(tmp_path_factory.mktemp("history"))
        build = "gcc -shared -fPIC -O$LEVEL f.c -o libf.so"
        runs = {}
        for run, factor, level, ending in (("old", 3, "1", "true"), ("new", 5, "2", "false")):
            project.write({"f.c": f"int scale(int x) {{ return {factor} * x; }}\n"})
            entries = [
                entry("steady", test=junit(a="pass" if run == "old" else "fail")),
                entry("lib", build=build, artifacts=["libf.so"], env={"LEVEL": level}),
                entry("gfx90a:xnack+ 卡", build="mkdir sub; echo steady >sub/out.txt", artifacts=["sub/*"]),
                entry("breaks", build=f"echo steady >out.txt; {ending}"),
                entry("half", artifacts=["out.txt", "absent.txt"]),
                entry("bare", artifacts=[]),
                entry("absent", optional=True, compilers=["no-such-cc"]),
            ]
            project.matrix({"entries": entries})
            runs[run] = project.run()
        runs["narrow"] = project.run("steady")
        project.close()
    return project, {name: run.folder for name, run in runs.items()}


@pytest.fixture
def runs(history, monkeypatch):
    monkeypatch.chdir(history[0].path)
    return {name: folder.name for name, folder in history[1].items()}


@pytest.fixture
def compare(capsys):
    """The exit code, the JSON answer and the text; or the exit code, None and the error."""

    def compare(*args):
        words = ["compare", *map(str, args)]
        code, text = main(words), capsys.readouterr()
        assert main([*words, "--json"]) == code
        printed = capsys.readouterr().out
        return code, json.loads(printed) if printed else None, text.out or text.err

    return compare


def test_files_and_folders(tmp_path, compare):
    for side, text in (("a", "one"), ("b", "one"), ("c", "two")):
        (tmp_path / side).mkdir()
        (tmp_path / side / "run.json").write_text(json.dumps({"another tool": text}))
    for name in ("", "run.json"):
        code, answer, text = compare(tmp_path / "a" / name, tmp_path / "b" / name)
        assert (code, answer["verdict"]) == (0, "identical")
        assert text.endswith("verdict: identical (1 identical)\n")
        code, answer, _ = compare(tmp_path / "a" / name, tmp_path / "c" / name, "--allow", "stamps-only")
        assert (code, answer["verdict"], answer["artifacts"][0]["causes"][0]["cause"]) == (1, "different", "content")


def test_stamps_pass_only_where_they_are_allowed(tmp_path, compare):
    for year in (2020, 2021):
        with zipfile.ZipFile(tmp_path / f"{year}.zip", "w") as archive:
            archive.writestr(zipfile.ZipInfo("a.txt", (year, 1, 1, 0, 0, 0)), "same")
    files = tmp_path / "2020.zip", tmp_path / "2021.zip"
    code, answer, _ = compare(*files)
    assert (code, answer["verdict"]) == (1, "stamps-only")
    assert compare(*files, "--allow", "stamps-only")[0] == 0


def test_two_empty_folders_are_not_identical(tmp_path, compare):
    assert compare(tmp_path, tmp_path)[:2] == (2, None)


def test_two_runs_show_the_code_and_the_inputs_that_differed(runs, compare):
    code, answer, text = compare(runs["old"], runs["new"])
    assert (code, answer["verdict"]) == (1, "different")
    assert {each["entry"]: each["verdict"] for each in answer["entries"]} == {
        "steady": "identical",
        "lib": "different",
        "gfx90a:xnack+ 卡": "identical",
        "breaks": "incomplete",
        "half": "incomplete",
        "bare": None,
        "absent": None,
    }
    (library,) = [each for each in answer["artifacts"] if each["entry"] == "lib"]
    assert "host-code" in [cause["cause"] for cause in library["causes"]]
    for words in ("scale", "environment LEVEL: 1 -> 2", "source: f.c", "tests broke: a", "new run: build failed"):
        assert words in text


@pytest.mark.parametrize(("name", "exit_code"), [("breaks", 1), ("half", 1), ("bare", 3), ("absent", 3)])
def test_without_two_whole_builds_nothing_is_identical(runs, compare, name, exit_code):
    code, answer, _ = compare(f"{runs['old']}:{name}", f"{runs['new']}:{name}", "--allow", "stamps-only")
    assert (code, answer["verdict"], answer["artifacts"]) == (exit_code, "incomplete", [])


def test_one_failed_build_keeps_identical_ones_from_deciding(runs, compare):
    assert compare(runs["old"], runs["new"], "--entry", "steady", "--entry", "bare")[1]["verdict"] == "identical"
    assert compare(runs["old"], runs["new"], "--entry", "steady", "--entry", "br*")[1]["verdict"] == "incomplete"


def test_runs_of_different_selections_differ_until_they_are_narrowed(runs, compare):
    code, answer, text = compare("previous", "latest")
    assert (code, answer["verdict"]) == (1, "different")
    assert "steady: identical" in text
    assert "lib: different (only the old run has this entry)" in text
    assert "--entry" in text
    assert compare("latest", "previous")[1]["artifacts"][1]["causes"][0]["cause"] == "added"
    code, _, text = compare("previous", "latest", "--entry", "steady")
    assert code == 0
    assert "build reused from the cache" in text


def test_every_way_to_name_a_run_and_an_entry(runs, compare):
    folder = f"reports/{runs['old']}"
    for old in (f"{runs['old']}:steady", f"{folder}:steady", f"{folder}/run.json:steady", "reports/latest"):
        assert compare(old, "latest")[0] == 0
    code, answer, _ = compare("previous:steady", "previous:gfx90a:xnack+ 卡")
    assert (code, answer["artifacts"][0]["path"]) == (0, "sub/out.txt")
    assert compare("previous:steady", "previous:lib")[0] == 1


def test_a_file_beside_an_entrys_artifact(runs, compare, tmp_path):
    released = shutil.copy(f"reports/{runs['old']}/entries/lib/source/libf.so", tmp_path / "libf-1.0.so")
    assert compare(released, f"{runs['old']}:lib")[0] == 0
    assert compare(f"{runs['new']}:lib", released)[0] == 1


def test_a_run_that_was_killed_is_incomplete(runs, compare, tmp_path):
    copy = shutil.copytree(f"reports/{runs['narrow']}", tmp_path / "killed")
    record = json.loads((copy / "run.json").read_text())
    record |= {"finished": False, "entries": [{"name": "steady"}]}
    (copy / "run.json").write_text(json.dumps(record))
    code, answer, _ = compare(copy, copy)
    assert (code, answer["verdict"]) == (3, "incomplete")
    (copy / "run.json").write_text(json.dumps(record)[:-9])
    code, _, text = compare(copy, copy)
    assert code == 2
    assert "damaged" in text


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["nothing.so", "latest"], "no file or folder 'nothing.so'"),
        (["", "latest"], "no file or folder"),
        (["latest:nope", "latest"], "has no entry 'nope'; it has steady"),
        (["previous:lib", "latest"], "has no entry 'lib'"),
        (["previous", "latest", "--entry", "nope"], "matches no entry"),
        (["f.c", "f.c", "--entry", "lib"], "two whole runs"),
        (["f.c", "previous"], "name one entry"),
        (["f.c", "previous:breaks"], "no whole build"),
        ([".", "latest"], "neither a file nor a run"),
    ],
)
def test_a_bad_name_says_what_there_is(runs, compare, args, words):
    code, answer, text = compare(*args)
    assert (code, answer) == (2, None)
    assert words in text
