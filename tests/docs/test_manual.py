"""The manual's examples run, its generated pages are current, and its links lead somewhere."""

import re
import shutil

import pytest

from scripts import reference
from tests.docs.pages import run_page
from tests.needs import need
from tests.support.projects import REPOSITORY

PAGES = [*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/**/*.md"), *REPOSITORY.glob("examples/*.md")]


@pytest.mark.parametrize(
    "page", ["docs/matrix.md", "docs/from-docker-run.md", "docs/python-api.md", "docs/splitting.md"]
)
def test_the_page_is_true(project, page):
    need("bash", "samebuild", "cmake", "make", "gcc")
    assert run_page(REPOSITORY / page, project.path)


def test_the_page_on_kernels_is_true(project):
    need("bash", "samebuild", "g++", "nvcc")
    assert run_page(REPOSITORY / "docs/kernels.md", project.path)


def test_the_tutorial_is_true(project):
    need("bash", "samebuild", "g++", "nvcc")
    shutil.copytree(REPOSITORY / "examples/saxpy", project.path, dirs_exist_ok=True)
    project.commit()
    assert run_page(REPOSITORY / "docs/tutorial.md", project.path)


def test_the_generated_pages_are_current():
    for path, text in reference.pages().items():
        assert path.read_text() == text, "run `python -m scripts.reference`"


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere_and_the_readme_lists_every_page():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists() and (not anchor or anchor in anchors(target)), f"{page.name}: {path}#{anchor}"
    readme = (REPOSITORY / "README.md").read_text()
    assert [page.name for page in REPOSITORY.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []


def test_the_readmes_matrix_builds_the_example(project):
    need("bash", "samebuild", "cmake", "make", "g++")
    shutil.copytree(REPOSITORY / "examples", project.path, dirs_exist_ok=True)
    assert run_page(REPOSITORY / "README.md", project.path)
