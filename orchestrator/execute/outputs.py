"""Getting files out of a container.

They are found and read by its own shell, so a link among them can lead only to what the build could read itself; and
one that leads out of the entry's folders is refused. The shell opens each file for the program that looks at it, since
a name may hold a secret and every user can read a command line.
"""

import os
import re
import shlex
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from orchestrator.artifacts.digest import Md5
from orchestrator.artifacts.formats.reading import LimitError
from orchestrator.engines.shell import Shell, Sink
from orchestrator.folders import link_or_copy
from orchestrator.matrix.entry import PREFIX_VARIABLE
from orchestrator.plan.environment import OWN_PATH, PREFIX_PATH
from orchestrator.results.masking import URL_CREDENTIALS, SecretFinder
from orchestrator.results.record import Artifact
from orchestrator.store.blobs import Blobs

MAX_FILES = 20_000
MAX_ARTIFACT_BYTES = 64 << 30
_READ_SECONDS = 3600

# Only the shell's own means, as an image may have no `find`. `each` takes a folder and the parts of a glob.
_FIND = r"""
found() {
    if [ -d "$1" ] && [ ! -L "$1" ]; then for child in "$1"/* "$1"/.[!.]* "$1"/..?*; do found "$child"; done
    elif [ -f "$1" ]; then
        real=$1
        if [ -L "$1" ]; then real=$(readlink /proc/self/fd/0 <"$1"); elif cd -P "${1%/*}"; then real=$PWD/; fi
        printf '%s\000%s\000' "$1" "$real"
    fi
}
each() {
    local folder="$1" part="${2-}" child
    [ $# -gt 1 ] || { found "$folder"; return; }
    [ -d "$folder" ] || return; shift 2
    if [ "$part" = '**' ]; then
        each "$folder" "$@"
        [ $# = 0 ] || for child in "$folder"/*/; do [ -L "${child%/}" ] || each "${child%/}" '**' "$@"; done
    else for child in "$folder"/$part; do each "$child" "$@"; done
    fi
}
IFS=; exec 2>/dev/null
"""


class OutputError(Exception):
    """The build's outputs cannot be taken as they are. This is the user's failure, not the engine's."""


@dataclass(frozen=True)
class Found:
    path: str
    real: str
    """Where it is once links are followed: the file, or its folder with a closing slash. Empty if that is unknown."""


def find(shell: Shell, root: str, pattern: str) -> list[Found]:
    """The files that a glob matches below `root`. `**` crosses folders, and a folder stands for its files."""
    parts = [part for part in pattern.split("/") if part not in ("", ".")]
    words = os.fsdecode(shell.capture(f"{_FIND}each {shlex.join([root, *parts])}")[1]).split("\0")
    if len(words) > 2 * MAX_FILES + 1:
        raise OutputError(f"{pattern} matches more than {MAX_FILES:,} files, which is the limit; pack them first")
    return [Found(*pair) for pair in sorted(set(zip(words[::2], words[1::2], strict=False)))]


def read(shell: Shell, found: Found, sink: Sink, *, within: Iterable[str], max_bytes: int) -> None:
    if not found.real:
        raise OutputError(f"{found.path} is a link to a file that cannot be read")
    if not found.real.startswith(tuple(f"{folder}/" for folder in within)):
        raise OutputError(f"{found.path} is a link to {found.real}, outside the entry's folders; copy the file instead")
    # Unlike a count of bytes on our side, this refuses a huge file without reading it.
    script = f"set -- $(ls -dnL /proc/self/fd/0); [ $5 -le {max_bytes} ] || exit 99; cat"
    outcome = shell.run(
        f"exec 2>/dev/null <{shlex.quote(found.path)} && {{ {script}; }}", sink, timeout_seconds=_READ_SECONDS
    )
    if outcome.exit_code == 99:
        raise OutputError(f"{found.path} is larger than {max_bytes >> 20:,} MiB, which is the limit")
    if not outcome.ok:
        raise OutputError(f"{found.path} cannot be read")


def checked(name: str) -> str:
    """A name from inside a container that is safe to use below a folder of ours."""
    if {"", ".."} & set(name.split("/")) or re.search("[\ud800-\udfff]", name):
        raise OutputError(f"the file name {name!r} must be UTF-8, without '..'")
    return name


def refuse_secrets(finder: SecretFinder, file: Path, *, shown: str) -> None:
    """Raises OutputError if the finder has seen a secret, or sees one in the file or in what is packed in it."""
    try:
        finder.search(file)
    except LimitError as error:
        raise OutputError(f"{shown} was not kept, since it cannot be searched for secrets: it {error}") from None
    if finder.found:
        what = finder.found if finder.found == URL_CREDENTIALS else f"the secret {finder.found}"
        raise OutputError(f"{shown} holds {what}, so it was not kept")


def file_of(entry_folder: str, path: str) -> str:
    """Where a run keeps an artifact."""
    in_prefix = path.startswith(PREFIX_VARIABLE)
    return (
        f"{entry_folder}/prefix/{path.removeprefix(PREFIX_VARIABLE)}" if in_prefix else f"{entry_folder}/source/{path}"
    )


def collect_artifacts(
    shell: Shell,
    patterns: Iterable[str],
    *,
    source_path: str,
    store: Blobs,
    run_folder: Path,
    entry_folder: str,
    new_finder: Callable[[], SecretFinder],
) -> tuple[list[Artifact], list[str]]:
    """Hash and keep what the patterns match. Returns that, and what is wrong, such as a pattern without a match."""
    artifacts: dict[str, Artifact] = {}
    problems = []
    for pattern in patterns:
        root, shown = (PREFIX_PATH, PREFIX_VARIABLE) if pattern.startswith(PREFIX_VARIABLE) else (source_path, "")
        try:
            if not (matches := find(shell, root, pattern.removeprefix(shown))):
                raise OutputError(f"no artifact matches {pattern}")
            for found in matches:
                path = shown + checked(found.path.removeprefix(f"{root}/"))
                if path not in artifacts:
                    file = file_of(entry_folder, path)
                    artifacts[path] = _keep(shell, found, path, file, source_path, store, new_finder())
                    link_or_copy(store.path(artifacts[path].sha256), run_folder / file)
        except OutputError as error:
            problems.append(str(error))
    return [artifacts[path] for path in sorted(artifacts)], problems


def _keep(
    shell: Shell, found: Found, path: str, file: str, source_path: str, store: Blobs, finder: SecretFinder
) -> Artifact:
    md5 = Md5()
    finder.update(os.fsencode(path))
    with store.arrival() as arrival:

        def sink(chunk: bytes) -> None:
            md5.update(chunk)
            finder.update(chunk)
            if finder.found:
                return
            arrival.write(chunk)

        read(shell, found, sink, within=(source_path, OWN_PATH), max_bytes=MAX_ARTIFACT_BYTES)
        refuse_secrets(finder, arrival.so_far(), shown=path)
        sha256 = arrival.keep()
    return Artifact(path=path, size_bytes=md5.size_bytes, md5=md5.hexdigest(), sha256=sha256, file=file)
