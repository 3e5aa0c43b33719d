"""`samebuild init --ci`: the files of the nightly run and the pull-request check, filled in for one project."""

import json
import os
import re
import shlex
import sysconfig
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from urllib.parse import unquote, urlsplit

from orchestrator.errors import UsageError
from orchestrator.matrix.load import load_matrix
from orchestrator.sources import git

GITHUB_FILES = (
    ".github/workflows/samebuild-check.yml",
    ".github/workflows/samebuild-nightly.yml",
    ".github/workflows/samebuild-job.yml",
    ".github/actions/samebuild/action.yml",
    ".github/actions/samebuild/samebuild-install.sh",
)
GITLAB_FILE = ".gitlab/samebuild.yml"
SERVICE_FILE = "deploy/systemd/samebuild-nightly.service"
TIMER_FILE = "deploy/systemd/samebuild-nightly.timer"
_GITLAB_INCLUDE = f"include:\n  - local: {GITLAB_FILE}\n"
_UNFILLED = '"" # FILL IN: what pip installs samebuild from: git+https://HOST/samebuild@COMMIT, or a wheel\'s URL'
_GITHUB_ADVICE = """\
A vendor's entries run on runners labelled `self-hosted` and VENDOR, unless the matrix has `runners`.
Under Settings > Actions > General, require approval for all external contributors.
In the branch's rules, require the check `samebuild`."""
_GITLAB_ADVICE = """\
A vendor's entries run on runners tagged VENDOR, unless the matrix has `runners`.
For the nightly run, add a schedule under Build > Pipeline schedules.
For the comment on merge requests, set the variable SAMEBUILD_GITLAB_TOKEN to a project access token (Reporter, api)."""


@dataclass(frozen=True)
class ServiceFiles:
    folder: Path
    files: dict[str, str]
    """Text by path in `folder`."""
    advice: str


def service_files(project: Path, service: str) -> ServiceFiles:
    """For `github`, `gitlab` or `systemd`. Raises UsageError if the project's path cannot be written in its files."""
    if service == "systemd":
        return _systemd(project)
    # Both services look for their files at the top of the repository.
    top = git.top_of(project) or project.resolve()
    matrix = (project.resolve() / "matrix.yaml").relative_to(top).as_posix()
    if not _is_plain(matrix):
        raise UsageError(f"{service} would not take {matrix!r} as written; rename the folder")
    package = package_source(_direct_url(), top)
    values = {"PACKAGE": _quoted(package) if package else _UNFILLED, "MATRIX": _quoted(matrix)}

    if service == "github":
        files = _filled(GITHUB_FILES, values | {"SECRETS": _github_secrets(top / matrix)})
        advice = [_GITHUB_ADVICE]
    else:
        files = _filled((GITLAB_FILE, ".gitlab/samebuild-install.sh"), values) | {".gitlab-ci.yml": _GITLAB_INCLUDE}
        advice = [_GITLAB_ADVICE]
        if (top / ".gitlab-ci.yml").exists():
            advice.append(f"Have .gitlab-ci.yml include it, and keep `test` among its stages:\n{_GITLAB_INCLUDE}")
    if not package:
        where = next(name for name, text in files.items() if _UNFILLED in text)
        advice.insert(0, f"Fill in SAMEBUILD_PACKAGE in {where}: no runner can reach where this samebuild came from.")
    return ServiceFiles(Path(os.path.relpath(top)), files, "\n".join(advice).rstrip())


def _github_secrets(matrix: Path) -> str:
    """GitHub gives a step only the secrets that it names."""
    names: set[str] = set()
    with suppress(UsageError):  # there may be no matrix yet, and `plan` reports a broken one
        names = {name for entry in load_matrix(matrix).entries for name in entry.secret_names}
    if not names:
        return "# Give it the entries' `secrets` here, under `env`, as in TOKEN: ${{ secrets.TOKEN }}"
    return "env:" + "".join(f'\n          "{name}": ${{{{ secrets.{name} }}}}' for name in sorted(names))


def _direct_url() -> str | None:
    try:
        return metadata.distribution("samebuild").read_text("direct_url.json")
    except metadata.PackageNotFoundError:
        return None


def package_source(direct_url: str | None, top: Path) -> str | None:
    """What pip on another machine, in a checkout of `top`, can install this samebuild from.

    Never the bare name: samebuild is not on PyPI, so whatever is there under it is a stranger's.
    """
    if not direct_url:
        return None
    origin = json.loads(direct_url)
    url = urlsplit(origin["url"])
    if url.scheme == "file":
        path = Path(unquote(url.path), origin.get("subdirectory", "")).resolve()
        if "vcs_info" in origin or not path.is_relative_to(top):
            return None
        source = "." if path == top else f"./{path.relative_to(top)}"
        return source if _is_plain(source) else None

    user, _, host = url.netloc.rpartition("@")
    keeps_user = url.scheme == "ssh" and user and ":" not in user  # elsewhere it may be a token, as may a query
    if url.query:
        return None
    source = f"{url.scheme}://{url.netloc if keeps_user else host}{url.path}"
    fragments = [f"subdirectory={origin['subdirectory']}"] if "subdirectory" in origin else []
    if vcs := origin.get("vcs_info"):
        source = f"{vcs['vcs']}+{source}@{vcs['commit_id']}"
    elif sha256 := origin.get("archive_info", {}).get("hashes", {}).get("sha256"):
        fragments.insert(0, f"sha256={sha256}")
    source += f"#{'&'.join(fragments)}" * bool(fragments)
    return source if _is_plain(source) else None


def _is_plain(value: str) -> bool:
    """Both services expand `$` in a variable's value."""
    return value.isprintable() and "$" not in value


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _filled(paths: Iterable[str], values: dict[str, str]) -> dict[str, str]:
    """Each file's text, from the template of the same name."""
    templates = {path: Path(__file__).with_name("templates") / Path(path).name for path in paths}
    return {
        path: re.sub(r"@([A-Z]+)@", lambda match: values[match[1]], template.read_text(encoding="utf-8"))
        for path, template in templates.items()
    }


def _systemd(project: Path) -> ServiceFiles:
    folder = project.resolve()
    if not str(folder).isprintable() or str(folder).endswith((" ", "\\")):
        raise UsageError(f"systemd would not take {str(folder)!r} as written; rename the folder")
    # A unit starts with a bare PATH, and `image: host` needs the compilers that this shell finds.
    programs = [*(part for part in os.get_exec_path() if part.startswith("/")), sysconfig.get_path("scripts")]
    lines = [f"WorkingDirectory={folder}", f"Environment={_quoted('PATH=' + ':'.join(dict.fromkeys(programs)))}"]
    if git.top_of(folder) and git.find_commit(folder, "@{upstream}"):
        lines.append("ExecStartPre=/usr/bin/env git pull --ff-only --recurse-submodules")
    files = _filled((SERVICE_FILE, TIMER_FILE), {"INSTALL": "\n".join(lines).replace("%", "%%")})
    advice = (
        "To start it:\n"
        f"  systemctl --user link {shlex.quote(str(folder / SERVICE_FILE))}\n"
        f"  systemctl --user enable --now {shlex.quote(str(folder / TIMER_FILE))}\n"
        "  loginctl enable-linger"
    )
    return ServiceFiles(project, files, advice)
