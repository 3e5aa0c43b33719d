import os

import pytest

from orchestrator.errors import EngineError, UnavailableError
from orchestrator.sources import git, snapshot
from orchestrator.sources.remote import snapshot_remote
from orchestrator.sources.snapshot import EXECUTABLE, FOLDER, Contents, content_of, take_snapshot
from tests.support.projects import Project


def contents(taken):
    """What a container would get: text for a file, `-> target` for a link, and nothing for a folder."""
    return {
        name: taken.content(sha256).read_text(errors="replace") if (sha256 := content_of(value)) else f"-> {value[2:]}"
        for name, value in taken.files.items()
        if value != FOLDER
    }


@pytest.fixture
def trusting(monkeypatch):
    """File times are believed at once, as they are for files older than a few seconds."""
    monkeypatch.setattr(snapshot, "_SETTLED_NS", -(10**12))


def test_it_holds_tracked_and_untracked_files_but_no_ignored_or_deleted_ones(project):
    project.write({".gitignore": "build/\n*.o\n", "a.c": "a", "gone": "", "run.sh": "#!/bin/sh\n", "kept.o": "o"})
    project.write({"out/index.html": "The project's own"})
    project.git("add", "-f", "kept.o")
    commit = project.commit()
    assert not take_snapshot(project.path).record.dirty
    project.write({"build/x": "", "b.o": "", "new 文件": "n", "reports/20270101-000000-000/run.json": "", ".nox/x": ""})
    project.write({"reports/mine.txt": "m"})
    (project.path / "gone").unlink()
    (project.path / "link").symlink_to("./../outside")
    taken = take_snapshot(project.path, reports=[project.path / "reports", project.path / "out"])
    assert set(contents(taken)) == {
        ".gitignore",
        "out/index.html",
        "a.c",
        "run.sh",
        "kept.o",
        "new 文件",
        "link",
        "reports/mine.txt",
    }
    assert contents(taken)["link"] == "-> ./../outside"
    assert [taken.files[name].startswith(EXECUTABLE) for name in ("a.c", "run.sh")] == [False, True]
    assert (taken.record.commit, taken.record.dirty) == (commit, True)


def test_a_plain_folder_works_and_its_gitignore_counts(tmp_path):
    for name, text in {".gitignore": "*.o", "a.c": "a", "a.o": ""}.items():
        (tmp_path / name).write_text(text)
    taken = take_snapshot(tmp_path)
    assert (set(taken.files), taken.record.commit) == ({".gitignore", "a.c"}, None)


def test_submodules_are_whole_in_the_work_tree_and_in_an_old_commit(project, tmp_path):
    library = Project(tmp_path / "library")
    library.write({"lib.h": "old"})
    library.commit()
    project.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", str(library.path), "third/lib")
    old = git.revision(project.path, project.commit())
    clean = take_snapshot(project.path)
    project.write({"third/lib/lib.h": "new"})
    assert contents(take_snapshot(project.path))["third/lib/lib.h"] == "new"
    git.export(old, tmp_path / "old")
    assert take_snapshot(tmp_path / "old", exported=old).files == clean.files


def test_a_tracked_folder_that_became_a_link_is_only_that_link(project, tmp_path):
    project.write({"d/f": "1"})
    project.commit()
    (project.path / "d").rename(tmp_path / "elsewhere")
    (project.path / "d").symlink_to(tmp_path / "elsewhere")
    assert list(take_snapshot(project.path).files) == ["d"]


@pytest.mark.usefixtures("trusting")
def test_an_edit_of_the_same_size_and_time_is_seen_and_the_old_snapshot_stays(project):
    project.write({"a": "one"})
    before, info = take_snapshot(project.path), (project.path / "a").stat()
    project.write({"a": "two"})
    os.utime(project.path / "a", ns=(info.st_atime_ns, info.st_mtime_ns))
    assert (contents(take_snapshot(project.path)), contents(before)) == ({"a": "two"}, {"a": "one"})


@pytest.mark.usefixtures("trusting")
def test_damage_to_the_cache_never_reaches_a_container(project):
    def damage():
        for path in Contents(str(project.path)).blobs.files():
            path.unlink()
            path.write_text("bad")

    project.write({"a": "one"})
    take_snapshot(project.path)
    damage()
    assert contents(take_snapshot(project.path)) == {"a": "one"}
    taken = take_snapshot(project.path)
    damage()
    project.write({"a": "two"})
    with pytest.raises(EngineError, match="damaged"):
        contents(taken)


def test_old_versions_go_once_they_take_most_of_the_room_and_no_run_has_them(project, monkeypatch):
    monkeypatch.setattr(snapshot, "_SPARE_BYTES", 0)
    project.write({"a": "0" * 100_000})
    held = take_snapshot(project.path)
    for digit in "123":
        project.write({"a": digit * 100_000})
        take_snapshot(project.path)
    assert contents(held) == {"a": "0" * 100_000}
    del held
    assert [path.read_text()[0] for path in take_snapshot(project.path).contents.blobs.files()] == ["3"]


def test_a_git_url_is_resolved_to_a_commit_and_a_commit_needs_no_server(project, tmp_path):
    project.write({"a": "1"})
    first = project.commit()
    project.git("tag", "v1")
    url = f"file://{project.path}"
    assert snapshot_remote(url, "main").record.commit == first
    project.write({"a": "2"})
    second = project.commit()
    assert [snapshot_remote(url, ref).record.commit for ref in ("main", "v1", second[:9])] == [second, first, second]
    project.path.rename(tmp_path / "moved")
    assert contents(snapshot_remote(url, first, git_metadata=False)) == {"a": "1"}
    with pytest.raises(UnavailableError, match="cannot get main"):
        snapshot_remote(url, "main")
