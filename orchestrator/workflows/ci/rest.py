"""Calling a CI service's REST API from one of its jobs."""

import os
from collections.abc import Iterator
from typing import Any

import requests
from requests.adapters import HTTPAdapter
from urllib3.util import Retry

from orchestrator.errors import ServiceError, UsageError

_TIMEOUT_SECONDS = 30


def variable(name: str) -> str:
    """Raises UsageError if the job lacks it."""
    if not (value := os.environ.get(name)):
        raise UsageError(f"{name} is not set; this command is for the jobs that `samebuild init --ci` writes")
    return value


class RestApi:
    """Every method raises ServiceError if the service cannot be reached or refuses."""

    def __init__(self, url: str, token: str) -> None:
        self._url, self._token = url, token

    def call(self, method: str, path: str, body: object = None) -> Any:
        return self._send(method, self._url + path, body)[0]

    def items(self, path: str, *, key: str | None = None) -> Iterator[Any]:
        """A list's items over all its pages. With `key`, each page is an object that has the list there."""
        url: str | None = f"{self._url}{path}{'&' if '?' in path else '?'}per_page=100"
        while url:
            page, following = self._send("GET", url)
            yield from page[key] if key else page
            # Only the query is taken, so that the token goes nowhere else.
            url = following and f"{url.partition('?')[0]}?{following.partition('?')[2]}"

    def _send(self, method: str, url: str, body: object = None) -> tuple[Any, str | None]:
        """The answer, and the address of the next page. A POST is not repeated, as it may have arrived."""
        retries = Retry(
            3, backoff_factor=1, status_forcelist=(429, 502, 503, 504), allowed_methods=("GET", "PATCH", "PUT")
        )
        try:
            with requests.Session() as session:
                session.mount(self._url, HTTPAdapter(max_retries=retries))
                session.auth = self._authorize
                # A self-managed GitLab's runner names the certificates that the server is trusted by.
                certificates = os.environ.get("CI_SERVER_TLS_CA_FILE") or True
                response = session.request(method, url, json=body, timeout=_TIMEOUT_SECONDS, verify=certificates)
            response.raise_for_status()
            return response.json() if response.content else None, response.links.get("next", {}).get("url")
        except requests.RequestException as error:
            raise ServiceError(f"{method} failed: {error}") from None

    def _authorize(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        """As a header of the session, the token would give way to a runner's `.netrc`."""
        request.headers["Authorization"] = f"Bearer {self._token}"
        return request


def github_api() -> RestApi:
    return RestApi(f"{variable('GITHUB_API_URL')}/repos/{variable('GITHUB_REPOSITORY')}", variable("GITHUB_TOKEN"))
