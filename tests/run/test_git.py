"""git inside a container answers as it does in the checkout. tests/sources has the many kinds of checkout."""

import subprocess

import pytest

from tests.support.projects import Project

QUESTIONS = """git diff-index --quiet HEAD || echo changed; git describe --tags --dirty; git ls-files
git log -1 --format=%H -- csrc; git submodule update --init; git submodule foreach -q git describe --tags"""


@pytest.fixture(params=["embedded", "docker", "podman"])
def image(request):
    return "host" if request.param == "embedded" else request.getfixturevalue(request.param).image


def test_git_answers_as_in_the_checkout(project, tmp_path, image):
    (library := Project(tmp_path / "library")).commit()
    library.git("tag", "lib-7")
    entry = {"name": "e", "image": image, "build": f"{{ {QUESTIONS}\n}} >/tmp/out; cp /tmp/out .", "artifacts": "out"}
    project.matrix({"entries": [entry | {"inputs": ["**", "!docs"]}]})
    project.write({"csrc/a.c": "", "docs/a": "a", "sub/csrc/b.c": ""})
    project.write({"sub/matrix.yaml": (project.path / "matrix.yaml").read_text().replace("git submodule", ": ")})
    project.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", str(library.path), "lib")
    project.commit()
    project.git("tag", "v1")
    project.commit()

    def assert_same(folder, questions):
        outcome = project.run("--matrix", folder / "matrix.yaml", "--reports", project.path / "reports")
        inside = (outcome.folder / outcome.entry["artifacts"][0]["file"]).read_text()
        assert inside == subprocess.check_output(questions, shell=True, cwd=folder, text=True)
        return inside

    assert "dirty" not in assert_same(project.path / "sub", QUESTIONS.replace("git submodule", ": "))
    assert "dirty" not in assert_same(project.path, QUESTIONS)
    project.write({"new.c": ""})
    project.git("add", "new.c")
    assert {"new.c", "lib-7", "changed"} < set(assert_same(project.path, QUESTIONS).split())
