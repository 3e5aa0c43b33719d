"""The files that `init --ci` writes."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import yaml

from orchestrator.cli import main
from orchestrator.workflows.starter.services import (
    GITHUB_FILES,
    GITLAB_FILE,
    SERVICE_FILE,
    TIMER_FILE,
    package_source,
    service_files,
)
from tests.needs import need
from tests.support.projects import REPOSITORY, Project

INSTALL = REPOSITORY / ".gitlab/samebuild-install.sh"


def test_the_workflows_pass_actionlint_and_name_the_matrixs_secrets(project):
    need("actionlint", "shellcheck")
    project.matrix({"entries": [{"image": "host", "setup": "true", "secrets": {"setup": ["INDEX_TOKEN"]}}]})
    assert main(["init", str(project.path), "--ci", "github"]) == 0
    for folder in (project.path, REPOSITORY):
        subprocess.run(["actionlint"], cwd=folder, check=True)
    subprocess.run(["shellcheck", INSTALL], check=True)
    for job in yaml.safe_load((project.path / ".github/workflows/samebuild-job.yml").read_text())["jobs"].values():
        given = [(step["run"].split()[0], step["env"]) for step in job["steps"] if "env" in step]
        assert given == [("exec", {"INDEX_TOKEN": "${{ secrets.INDEX_TOKEN }}"})]


@pytest.mark.parametrize("service", ["github", "gitlab", "systemd"])
def test_the_shipped_files_are_what_init_writes_but_for_the_install_step(project, service):
    install = re.compile(r"^( *SAMEBUILD_PACKAGE:|WorkingDirectory=|Environment=|ExecStartPre=).*\n", re.MULTILINE)
    for name, text in service_files(project.path, service).files.items():
        assert install.sub("", (REPOSITORY / name).read_text()) == install.sub("", text)


def test_the_systemd_units_are_sound_and_their_commands_work(tmp_path):
    need("systemd-analyze", "git")
    project = Project(tmp_path / '100% "我的" project')
    project.matrix({"entries": [{"name": "a", "image": "host", "build": "true"}]})
    assert main(["init", str(project.path), "--ci", "systemd"]) == 0
    for folder in (project.path, REPOSITORY):
        done = subprocess.run(["systemd-analyze", "verify", SERVICE_FILE, TIMER_FILE], cwd=folder, capture_output=True)
        assert (done.returncode, b"samebuild-nightly" in done.stderr) == (0, False), done.stderr
    unit = dict(re.findall(r"^(\w+)=-?(.*)", (project.path / SERVICE_FILE).read_text().replace("%%", "%"), re.M))
    assert "ExecStartPre" not in unit  # there is no upstream to pull from
    env = os.environ | {"PATH": json.loads(unit["Environment"]).removeprefix("PATH=")}
    for key in ("ExecStart", "ExecStopPost"):
        subprocess.run(unit[key].split(), cwd=unit["WorkingDirectory"], env=env, check=True)
    assert (project.path / "reports/latest/index.html").is_file()


def test_init_adds_to_a_project_in_a_subfolder_and_overwrites_nothing(project, capsys):
    mine = {"my lib/matrix.yaml": "mine", ".gitlab-ci.yml": "mine", GITHUB_FILES[0]: "mine"}
    project.write(mine)
    assert main(["init", str(project.path / "my lib"), "--ci", "github", "--ci", "gitlab"]) == 0
    assert {name: (project.path / name).read_text() for name in mine} == mine
    assert os.listdir(project.path / "my lib") == ["matrix.yaml"]  # noqa: PTH208
    variables = yaml.safe_load((project.path / GITLAB_FILE).read_text())[".samebuild"]["variables"]
    assert variables["SAMEBUILD_MATRIX"] == "my lib/matrix.yaml"
    said = capsys.readouterr().out
    assert f"- local: {GITLAB_FILE}" in said
    assert ("Fill in SAMEBUILD_PACKAGE" in said) == (not variables["SAMEBUILD_PACKAGE"])


@pytest.fixture
def old_host(tmp_path):
    """Runs the install script where `python3` is too old, and has no pip. Takes more programs by name."""
    programs = tmp_path / "bin"
    programs.mkdir()
    with zipfile.ZipFile(wheel := tmp_path / "samebuild-1-py3-none-any.whl", "w") as archive:
        archive.writestr("samebuild-1.data/scripts/samebuild", "#!/bin/sh\n")
        archive.writestr("samebuild-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: samebuild\nVersion: 1\n")
        archive.writestr("samebuild-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr("samebuild-1.dist-info/RECORD", "")

    def install(more, package=wheel):
        for name, target in {"python3": shutil.which("false"), "rm": shutil.which("rm"), **more}.items():
            (programs / name).symlink_to(target)
        env = {"PATH": str(programs), "SAMEBUILD_PACKAGE": str(package)}
        return subprocess.run(["/bin/sh", INSTALL, tmp_path / "a venv"], env=env, capture_output=True, text=True)

    return install


def test_the_install_script_passes_over_a_python_that_is_too_old(old_host, tmp_path):
    done = old_host({"python3.12": Path(sys.executable).resolve()})
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "a venv/bin/samebuild").is_file()


@pytest.mark.parametrize(("package", "advice"), [("", "SAMEBUILD_PACKAGE: fill it in"), (".", "needs Python 3.11")])
def test_the_install_script_says_what_is_missing(old_host, package, advice):
    done = old_host({}, package)
    assert done.returncode
    assert advice in done.stderr


def test_a_folder_that_a_service_would_expand_is_refused(project):
    (project.path / "${{ x }}").mkdir()
    assert main(["init", str(project.path / "${{ x }}"), "--ci", "github"]) == 2
    assert not list((project.path / "${{ x }}").iterdir())


GIT = {"vcs_info": {"vcs": "git", "commit_id": "abc"}}


@pytest.mark.parametrize(
    ("origin", "source"),
    [
        ({"url": "https://me:token@example.org/s.git", **GIT}, "git+https://example.org/s.git@abc"),
        (
            {"url": "ssh://git@example.org/s", "subdirectory": "x", **GIT},
            "git+ssh://git@example.org/s@abc#subdirectory=x",
        ),
        (
            {"url": "https://example.org/s.whl", "archive_info": {"hashes": {"sha256": "12"}}},
            "https://example.org/s.whl#sha256=12",
        ),
        ({"url": "https://example.org/s.whl?token=1", "archive_info": {}}, None),
        ({"url": "file:///top", "dir_info": {"editable": True}}, "."),
        ({"url": "file:///top/third%20party/s.whl", "archive_info": {}}, "./third party/s.whl"),
        ({"url": "file:///elsewhere", "dir_info": {}}, None),
        ({"url": "file:///top/clone", **GIT}, None),
    ],
)
def test_the_package_is_taken_from_where_it_was_installed_without_credentials(origin, source):
    assert package_source(json.dumps(origin), Path("/top")) == source
