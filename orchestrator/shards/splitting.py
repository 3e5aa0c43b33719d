"""The shell text that makes pytest, GoogleTest and CTest run one shard's tests, with no change to the project.

The outermost runner splits, and hides the split from the runners that its tests start. pytest and CTest do so through
the files in `inside/`, which also keep a ledger of what was collected and what ran. GoogleTest has sharding of its own.
"""

import json
import shlex
from collections.abc import Iterable, Mapping
from importlib.resources import files

FOLDER = "/matrix/shard"
_VARIABLE = "MATRIX_SHARD"
_FILES = {"samebuild_shard.py": "samebuild_shard.py", "ctest": "bin/ctest", "ctest.awk": "ctest.awk"}
_FUNCTION = (
    """if command -v {name} >/dev/null; then {name}() {{ {body}; }}; ${{BASH_VERSION:+export -f {name}}}; fi\n"""
)
_LEAST_SECONDS = 0.001


def splits_itself(texts: Iterable[str]) -> bool:
    """Whether a suite's script or variables choose the shard's tests. Splitting those again would lose most."""
    return any(_VARIABLE in text for text in texts)


def install(durations: Mapping[str, float], *, folder: str = FOLDER) -> str:
    """Writes the files and an empty ledger. Every shard must get the same `durations`, by the names in the reports."""
    contents = {path: (files(__package__) / "inside" / name).read_text() for name, path in _FILES.items()}
    rows = (f"{max(seconds, _LEAST_SECONDS):.3f} {json.dumps(name)}\n" for name, seconds in durations.items())
    contents["durations"] = "".join(rows)
    writes = (f"printf %s {shlex.quote(content)} >{path}" for path, content in contents.items())
    return "\n".join(
        [
            "set -e",
            f"rm -rf {folder}",
            f"mkdir -p {folder}/bin {folder}/ledger",
            f"cd {folder}",
            *writes,
            "chmod +x bin/*",
        ]
    )


def prelude(index: int, count: int, *, folder: str = FOLDER) -> str:
    """Runs in the script's own shell, after `activate`. The functions keep the split if the script sets the paths."""
    with_plugin = f'PYTHONPATH="${{PYTHONPATH:+$PYTHONPATH:}}{folder}"'
    functions = {name: f'{with_plugin} command {name} "$@"' for name in ("pytest", "python", "python3")}
    functions["ctest"] = f'{folder}/bin/ctest "$@"'
    return (
        f"export SAMEBUILD_SPLIT={index}/{count} GTEST_SHARD_INDEX={index} GTEST_TOTAL_SHARDS={count}\n"
        f'export GTEST_SHARD_STATUS_FILE={folder}/ledger/gtest PATH="{folder}/bin:$PATH" {with_plugin}\n'
        'export PYTEST_PLUGINS="${PYTEST_PLUGINS:+$PYTEST_PLUGINS,}samebuild_shard"\n'
        + "".join(_FUNCTION.format(name=name, body=body) for name, body in functions.items())
    )


def print_ledger(*, folder: str = FOLDER) -> str:
    """Prints what `counting.count_once` takes as a shard's ledger."""
    return f'cd {folder}/ledger && for file in *; do [ ! -f "$file" ] || {{ echo "= \\"$file\\""; cat "$file"; }}; done'
