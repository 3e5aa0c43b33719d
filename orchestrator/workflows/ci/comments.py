"""The one comment of a pull request's check, which each push replaces."""

import json
import os
from collections.abc import Callable
from pathlib import Path

from orchestrator.errors import ServiceError
from orchestrator.folders import key_of
from orchestrator.workflows.ci.jobs import Service
from orchestrator.workflows.ci.rest import RestApi, github_api, variable

ROOM_BYTES = 60_000
"""For the text. GitHub takes 65,536 characters in all, and GitLab more."""
GITLAB_TOKEN = "SAMEBUILD_GITLAB_TOKEN"


def in_pull_request(service: Service) -> bool:
    if service is Service.GITHUB:
        return os.environ.get("GITHUB_EVENT_NAME") == "pull_request"
    return bool(os.environ.get("CI_MERGE_REQUEST_IID"))


def keep_comment(service: Service, text: str, *, matrix: str) -> str:
    """Write or replace the comment of this matrix, and say what was done. Raises ServiceError if the service refuses.

    The results of a commit that is no longer the newest replace nothing.
    """
    marker = f"<!-- samebuild {key_of(matrix)[:12]} -->"
    keep = _keep_on_github if service is Service.GITHUB else _keep_on_gitlab
    return keep(marker, lambda url: f"{marker}\n{text}\n[The jobs, with the full report]({url})\n")


_OUTDATED = "A newer commit was pushed, so the comment is left to its run."


def _keep_on_github(marker: str, body: Callable[[str], str]) -> str:
    request = json.loads(Path(variable("GITHUB_EVENT_PATH")).read_bytes())["pull_request"]
    repository = variable("GITHUB_REPOSITORY")
    if (request["head"]["repo"] or {}).get("full_name") != repository:
        return "GitHub lets a fork's run write no comment. The same text is on the run's summary page."
    api, number = github_api(), int(request["number"])
    if api.call("GET", f"/pulls/{number}")["head"]["sha"] != request["head"]["sha"]:
        return _OUTDATED
    content = {"body": body(f"{variable('GITHUB_SERVER_URL')}/{repository}/actions/runs/{variable('GITHUB_RUN_ID')}")}
    for comment in api.items(f"/issues/{number}/comments"):
        if comment["body"].startswith(marker) and (comment["user"] or {}).get("login") == "github-actions[bot]":
            api.call("PATCH", f"/issues/comments/{comment['id']}", content)
            return "Updated the comment."
    api.call("POST", f"/issues/{number}/comments", content)
    return "Wrote the comment."


def _keep_on_gitlab(marker: str, body: Callable[[str], str]) -> str:
    if not (token := os.environ.get(GITLAB_TOKEN)):
        raise ServiceError(f"GitLab lets a job's own token write none; set {GITLAB_TOKEN} to a project access token")
    api = RestApi(variable("CI_API_V4_URL"), token)
    request = f"/projects/{variable('CI_MERGE_REQUEST_PROJECT_ID')}/merge_requests/{variable('CI_MERGE_REQUEST_IID')}"
    # In a merged results pipeline, the commit that was built is not the one that was pushed.
    pushed = os.environ.get("CI_MERGE_REQUEST_SOURCE_BRANCH_SHA") or variable("CI_COMMIT_SHA")
    if api.call("GET", request)["sha"] != pushed:
        return _OUTDATED
    content, author = {"body": body(variable("CI_JOB_URL"))}, api.call("GET", "/user")["id"]
    for note in api.items(f"{request}/notes"):
        if note["body"].startswith(marker) and note["author"]["id"] == author:
            api.call("PUT", f"{request}/notes/{note['id']}", content)
            return "Updated the comment."
    api.call("POST", f"{request}/notes", content)
    return "Wrote the comment."
