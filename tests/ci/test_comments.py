"""The bad days of the comment. `test_services.py` has the good ones."""

import pytest

from orchestrator.errors import ServiceError
from orchestrator.workflows.ci.comments import keep_comment
from orchestrator.workflows.ci.jobs import Service
from tests.ci.stand_in_api import REPOSITORY, TOKEN


@pytest.fixture(params=Service)
def service(request, api, monkeypatch, tmp_path):
    event = tmp_path / "event"
    event.write_text(
        f'{{"pull_request": {{"number": 7, "head": {{"sha": "abc", "repo": {{"full_name": "{REPOSITORY}"}}}}}}}}'
    )
    variables = {
        **dict.fromkeys(["GITHUB_API_URL", "GITHUB_SERVER_URL", "CI_API_V4_URL", "CI_JOB_URL"], api.url),
        **dict.fromkeys(["GITHUB_TOKEN", "SAMEBUILD_GITLAB_TOKEN"], TOKEN),
        "GITHUB_EVENT_PATH": event,
        "GITHUB_REPOSITORY": REPOSITORY,
        "GITHUB_RUN_ID": 1,
        "CI_MERGE_REQUEST_PROJECT_ID": 5,
        "CI_MERGE_REQUEST_IID": 7,
        "CI_COMMIT_SHA": "abc",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    api.head = "abc"
    return request.param


def test_a_late_run_of_an_older_commit_leaves_the_comment_alone(service, api):
    keep_comment(service, "newer", matrix="matrix.yaml")
    api.head = "def"
    assert "newer commit" in keep_comment(service, "older", matrix="matrix.yaml")
    assert ["newer" in comment["body"] for comment in api.comments] == [True]


def test_each_matrix_of_a_repository_has_its_own_comment(service, api):
    for matrix in ("a/matrix.yaml", "b/matrix.yaml", "a/matrix.yaml"):
        keep_comment(service, matrix, matrix=matrix)
    assert [comment["body"].split("\n")[1] for comment in api.comments] == ["a/matrix.yaml", "b/matrix.yaml"]


def test_a_refusal_is_named_without_the_token(service, monkeypatch):
    for name in ("GITHUB_TOKEN", "SAMEBUILD_GITLAB_TOKEN"):
        monkeypatch.setenv(name, "expired")
    with pytest.raises(ServiceError, match="403") as caught:
        keep_comment(service, "text", matrix="matrix.yaml")
    assert "expired" not in str(caught.value)
