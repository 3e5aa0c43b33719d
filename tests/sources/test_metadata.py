"""git must answer in the copy of a source as it does in the checkout."""

import os
import random
import shutil
import subprocess

import pytest

from orchestrator.plan.given import GivenSources
from orchestrator.sources import git, history
from orchestrator.sources.git_index import SOURCE_EPOCH, fit_index
from orchestrator.sources.remote import snapshot_remote
from orchestrator.sources.snapshot import EXECUTABLE, FOLDER, LINK, content_of, take_snapshot
from tests.support.projects import Project

QUESTIONS = """
git diff-index --quiet HEAD -- && echo clean before any refresh
git describe --tags --always --dirty; git rev-parse --abbrev-ref HEAD; git rev-list --count HEAD; git tag
git status --short . ; git ls-files; git log --format='%h %s' -- csrc; git log -1 --format=%H -- .
git submodule --quiet update --init --recursive && git submodule status --recursive
git submodule foreach --recursive git describe --tags --always --dirty
git diff --relative HEAD; git show HEAD:./csrc/a.c
"""
FILE_URLS = ("-c", "protocol.file.allow=always")


def copy_of(taken, folder, epoch=SOURCE_EPOCH):
    for path, value in sorted(GivenSources(taken, (), str(folder)).files.items()):
        if sha256 := content_of(value):
            shutil.copyfile(taken.content(sha256), path)
            os.chmod(path, 0o755 if value.startswith(EXECUTABLE) else 0o644)  # noqa: PTH101
        elif value == FOLDER:
            os.mkdir(path)  # noqa: PTH102
        else:
            os.symlink(value.removeprefix(LINK), path)  # noqa: PTH211
        os.utime(path, (epoch, epoch), follow_symlinks=False)
    return folder


def ask(folder, questions=QUESTIONS):
    done = subprocess.run(questions, shell=True, cwd=folder, capture_output=True, text=True, errors="replace")
    return done.stdout + done.stderr


def assert_same_answers(folder, tmp_path, questions=QUESTIONS):
    copy = copy_of(take_snapshot(folder, git_metadata=True), tmp_path / f"copy-{len(list(tmp_path.iterdir()))}")
    ask(folder, "git update-index -q --refresh")
    answers = ask(copy, questions)
    assert answers == ask(folder, questions)
    return answers


def metadata_of(folder, **options):
    files = take_snapshot(folder, git_metadata=True, **options).files
    return {name: value for name, value in files.items() if ".git/" in name}


@pytest.fixture
def released(project):
    project.write({"csrc/a.c": "1\n", "notes.txt": "one\ntwo\n", "run.sh": "#!/bin/sh\n", "文 件": ""})
    (project.path / "link").symlink_to("run.sh")
    project.commit("First")
    project.git("tag", "-am", "Release", "v1.0")
    project.write({"csrc/a.c": "2\n"})
    project.commit("Kernel")
    project.git("checkout", "-qb", "side")
    project.commit("Elsewhere")
    project.git("tag", "v9.0")
    project.git("checkout", "-q", "main")
    project.write({"README": "r\n"})
    project.commit("Docs")
    return project


@pytest.fixture
def with_submodule(released, tmp_path):
    library = Project(tmp_path / "library")
    library.write({"lib.h": "old\n"})
    library.commit()
    library.git("tag", "lib-7")
    released.git(*FILE_URLS, "submodule", "add", "-q", str(library.path), "third/lib")
    released.commit("Library")
    return released


@pytest.mark.parametrize(
    "edit",
    [
        "true",
        "echo 3 > csrc/a.c",
        "echo new > b.c; git add b.c",
        "echo new > b.c; git add -N b.c; echo more > untracked",
        "git mv notes.txt moved.txt; rm README; chmod -x run.sh",
        "git rm -q --cached README",
        "git checkout -q --detach v1.0",
        "echo 3 > csrc/a.c; git commit -qam A; git checkout -q side;"
        " echo 4 > csrc/a.c; git commit -qam B; git merge main",
        "git config core.abbrev 13",
        "git config core.fileMode false; chmod +x README",
        "git config core.autocrlf true; rm notes.txt; git checkout -q notes.txt",
        "git config core.symlinks false; rm link; git checkout -q link",
        "git config filter.big.smudge 'sed s/^/big/'; git config filter.big.clean 'sed s/^big//';"
        " echo 'README filter=big' > .gitattributes; rm README; git checkout -q README",
        "git update-index --assume-unchanged README; echo changed > README",
        "git sparse-checkout set --no-cone csrc",
        "git replace --graft HEAD v1.0",
    ],
)
def test_any_state_of_a_checkout(released, tmp_path, edit):
    ask(released.path, edit)
    assert "fatal" not in assert_same_answers(released.path, tmp_path)


@pytest.mark.parametrize(
    "command",
    [
        "git worktree add -q {to}",
        "git clone -q --depth 2 file://$PWD {to}",
        "git clone -q --shared . {to}",
        "git config uploadpack.allowFilter true; git clone -q --filter=blob:none file://$PWD {to}",
        "git init -q --object-format=sha256 -b main {to}; git fast-export --all | git -C {to} fast-import --quiet;"
        " git -C {to} reset -q --hard",
    ],
)
def test_any_kind_of_checkout(released, tmp_path, command):
    assert ask(released.path, command.format(to=tmp_path / "other")) == ""
    assert "fatal" not in assert_same_answers(tmp_path / "other", tmp_path)


def test_a_repository_without_a_commit(project, tmp_path):
    project.write({"a": "1"})
    project.git("add", "a")
    assert assert_same_answers(project.path, tmp_path, "git status --short --branch").endswith("A  a\n")


def test_no_credential_comes_along_and_nothing_is_written_to_the_checkout(released, tmp_path):
    released.git("remote", "add", "origin", "https://me:hunter2@example.invalid/x.git")
    released.git("config", "http.extraheader", "AUTHORIZATION: hunter2")
    before = ask(released.path, "find .git -printf '%p %T@\n'")
    copy = copy_of(take_snapshot(released.path, git_metadata=True), tmp_path / "copy")
    assert ask(copy, "grep -r hunter2 .; git remote") == ""
    assert ask(released.path, "find .git -printf '%p %T@\n'") == before


def test_submodules_have_their_own_history(with_submodule, tmp_path):
    assert "\nlib-7\n" in assert_same_answers(with_submodule.path, tmp_path)
    with_submodule.write({"third/lib/lib.h": "new\n"})
    assert "\nlib-7-dirty\n" in assert_same_answers(with_submodule.path, tmp_path)


def test_a_subfolder_has_its_submodules(with_submodule, tmp_path):
    questions = "git submodule -q update --init; git submodule status; git status -s .; git describe --dirty"
    assert " lib (lib-7)\n" in assert_same_answers(with_submodule.path / "third", tmp_path, questions)


def test_a_commit_is_written_out_as_its_checkout_was(with_submodule, tmp_path):
    then, revision = metadata_of(with_submodule.path), git.revision(with_submodule.path, "HEAD")
    with_submodule.write({"third/lib/lib.h": "new\n", "README": "new\n"})
    git.export(revision, tmp_path / "old")
    assert metadata_of(tmp_path / "old", exported=revision) == then


def test_submodules_can_be_left_out(with_submodule, tmp_path):
    shutil.rmtree(tmp_path / "library")
    for taken in (
        snapshot_remote(f"file://{with_submodule.path}", "main", submodules=False),
        take_snapshot(with_submodule.path, git_metadata=True, submodules=False),
    ):
        assert [name for name in taken.files if name.startswith("third/")] == ["third/lib"]


def test_a_tag_that_was_deleted_upstream_is_gone_from_a_git_source(released, tmp_path):
    snapshot_remote(f"file://{released.path}", "main")
    released.git("tag", "-d", "v9.0")
    assert ask(copy_of(snapshot_remote(f"file://{released.path}", "main"), tmp_path / "copy"), "git tag") == "v1.0\n"


def test_a_subfolder_answers_as_it_does_in_its_repository(released, tmp_path):
    ask(released.path, "mkdir -p a/b; git mv -k * a/b; git commit -qm Move; echo /a/b/out > .gitignore")
    released.write({"other.txt": "1", "a/.gitignore": "*.o\n/elsewhere\n", "a/b/csrc/b.c": "b"})
    released.commit("Beside")
    released.write({"other.txt": "2"})
    released.commit("Outside")
    folder = released.path / "a/b"
    answers = assert_same_answers(
        folder, tmp_path, f"{QUESTIONS}touch out x.o elsewhere; git status -s .; rm elsewhere"
    )
    assert "dirty" not in answers
    assert answers.endswith("2\n?? elsewhere\n")
    released.write({"other.txt": "3"})
    assert "dirty" in assert_same_answers(folder, tmp_path, "git describe --dirty; git ls-files")


def test_files_that_a_step_is_not_given_do_not_look_deleted(released, tmp_path):
    copy = copy_of(take_snapshot(released.path, git_metadata=True), tmp_path / "copy", epoch=10**9)
    index = copy / ".git/index"
    index.write_bytes(fit_index(index.read_bytes(), epoch=10**9, is_withheld={"notes.txt", "文 件"}.__contains__))
    ask(copy, "rm notes.txt '文 件'")
    assert ask(copy, "git diff-index HEAD; rm README; git status --short") == " D README\n"


@pytest.mark.parametrize("prefix", ["", "sub/"])
def test_random_histories_keep_their_file_names_and_seldom_change_the_old_packs(project, tmp_path, monkeypatch, prefix):
    monkeypatch.setattr(history, "_OLD_STEP", 8)
    monkeypatch.setattr(history, "_RECENT_STEP", 4)
    dice, seen = random.Random(1), []
    project.write({f"{prefix}csrc/a.c": "0\n"})
    for number in range(20):
        name = dice.choice([f"{prefix}csrc/a.c", f"{prefix}csrc/d/{number}", f"{prefix}top", "beside"])
        project.write({name: f"{number}\n"})
        action = dice.choice(["", f"git tag t{number}", f"git checkout -qb b{number}"])
        ask(project.path, f"git add -A; git commit -qm {number}; {action}")
        seen.append(metadata_of(project.path / prefix))
        if number % 6 == 1:
            assert "fatal" not in assert_same_answers(project.path / prefix, tmp_path)
    assert len({tuple(sorted(files)) for files in seen}) == 1
    assert [len({files[f".git/objects/pack/pack-{n}.pack"] for files in seen}) for n in (0, 1)] == [3, 7]
    monkeypatch.setenv("SAMEBUILD_CACHE_DIR", str(tmp_path / "fresh"))
    assert metadata_of(project.path / prefix) == seen[-1]
