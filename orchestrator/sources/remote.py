"""Extra sources that are a git URL and a ref."""

import os
import re
from dataclasses import replace
from urllib.parse import unquote

from filelock import FileLock

from orchestrator.errors import UnavailableError, UsageError
from orchestrator.folders import key_of
from orchestrator.results.masking import Masker, without_credentials
from orchestrator.sources import git
from orchestrator.sources.snapshot import Snapshot, take_snapshot
from orchestrator.store import items

_EVERYTHING = ("+refs/heads/*:refs/remotes/origin/*", "+refs/tags/*:refs/tags/*")
_WITH_LOGIN = re.compile(r"(https?://)([^/:]*)(?::([^/]*))?@([^/]*)(.*)", re.I)
_HELPER = """!f() { printf 'username=%s\\npassword=%s\\n' "$SAMEBUILD_GIT_USER" "$SAMEBUILD_GIT_PASSWORD"; }; f"""


def _reaching(url: str) -> dict[str, str]:
    """Variables that make the URL `origin`.

    git would put a URL's credentials on its helper's command line and into submodules' settings, so they are split off.
    """
    settings, env = [("http.lowSpeedLimit", "1"), ("http.lowSpeedTime", "600")], {}
    if login := _WITH_LOGIN.fullmatch(url):
        scheme, user, password, host, path = login.groups()
        url = scheme + host + path
        env = {"SAMEBUILD_GIT_USER": unquote(user), "SAMEBUILD_GIT_PASSWORD": unquote(password or "")}
        # An empty value drops the user's own helpers, which would store the password. A lone name may need them.
        helpers = [_HELPER] if password is None else ["", _HELPER]
        settings += [(f"credential.{scheme}{host}.helper", helper) for helper in helpers]
    settings.append(("remote.origin.url", url))
    first = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
    for number, (key, value) in enumerate(settings, first):
        env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return env | {"GIT_CONFIG_COUNT": str(first + len(settings))}


def snapshot_remote(url: str, ref: str, *, git_metadata: bool = True, submodules: bool = True) -> Snapshot:
    """Only a full commit id is served from the cache alone; a name is looked up every time.

    Raises UnavailableError if the repository cannot be reached or has no such ref.
    """
    shown = without_credentials(url)
    item = items.put(f"clone-{key_of([shown, submodules])[:24]}")
    (clone := item.folder / "clone").mkdir(exist_ok=True)
    env = _reaching(url)
    with FileLock(clone.with_suffix(".lock")):
        try:
            git.git(clone, "init", "--quiet")
            for stale in clone.glob(".git/*.lock"):
                stale.unlink()
            commit = git.find_commit(clone, ref) if re.fullmatch(r"[0-9a-f]{40,64}", ref) else None
            if not commit and re.fullmatch(r"[0-9a-f]{7,64}", ref):  # servers give out commits by name only
                git.git(clone, "fetch", "--quiet", "origin", *_EVERYTHING, env=env)
                commit = git.find_commit(clone, ref)
            if not commit:
                tags = ("--force", "--prune", "--end-of-options", "origin", ref, "+refs/tags/*:refs/tags/*")
                git.git(clone, "fetch", "--quiet", *tags, env=env)
                commit = git.line(clone, "rev-parse", "FETCH_HEAD^{commit}")
            git.git(clone, "checkout", "--quiet", "--force", "--detach", commit)
            git.git(clone, "clean", "--quiet", "-ffdx")
            if submodules and (clone / ".gitmodules").exists():
                git.git(clone, "submodule", "update", "--quiet", "--init", "--recursive", "--force", env=env)
        except UsageError as error:
            raise UnavailableError(
                Masker(urls=[url, *os.environ.values()]).text(f"cannot get {ref} of {shown}: {error}")
            ) from None
        snapshot = take_snapshot(clone, git_metadata=git_metadata, origin=shown)
        item.seal(items.Label(size_bytes=items.disk_bytes(item.folder)))
    return replace(snapshot, record=replace(snapshot.record, ref=ref))
