"""The text of a project's first files, and writing them without replacing anything."""

import json
import textwrap
from collections.abc import Mapping
from pathlib import Path

from orchestrator.workflows.starter.proposal import Proposal

NOXFILE = '''\
"""`nox -s matrix -- ARGS` is `samebuild run ARGS`."""

import logging
import os
import shutil
import sys
from importlib import metadata

import nox


@nox.session(python=False)
def matrix(session):
    """Build, install, test and hash the entries of matrix.yaml."""
    # Not session.run: on Ctrl-C it kills its child before the containers are gone, and it turns every failure into 1.
    args = ["run", *session.posargs]
    try:
        metadata.distribution("samebuild")
    except metadata.PackageNotFoundError:
        # nox has an environment of its own, so the command takes this process's place.
        command = shutil.which("samebuild") or session.error("install samebuild beside nox, or put it on PATH")
        os.execv(command, [command, *args])
    from orchestrator.cli import main

    logging.getLogger().setLevel(logging.WARNING)  # or nox prints every library's debug lines
    if exit_code := main(args):
        sys.exit(exit_code)
'''

_HEADER = """\
# `samebuild run` builds, tests and hashes the entries below; `samebuild plan` lists them.
# Each phase is a shell script that starts in a private copy of this folder.
"""

_HOST_ENTRY = """\
  # This machine's own toolchain. It needs no container engine.
  - name: host
    image: host
"""

_GPU_ENTRY = """
  # `samebuild run gpu` leases one idle card, for the tests only.
  - name: gpu
    image: host
    gpu: 1
"""

_BACK_END_HINT = """
  # - name: {vendor}
  #   image: YOUR_{upper}_IMAGE
  #   vendor: {vendor}
  #   gpu: 1
  #   env: {{CMAKE_ARGS: {arguments}}}
"""

_CONTAINER_HINT = """
  # In containers, once for each item of a list. The image needs your build tools, or `setup` can install them.
  # - name: ${{ cc }}
  #   image: {dockerfile: Dockerfile}  # or a reference, such as debian:12
  #   axes: {cc: [gcc, clang]}
  #   env:
  #     CC: ${{ cc }}
"""

_CARD_HINT = """
  # On one idle card, leased for the tests only. Scripts find the arch in $MATRIX_ARCH.
  # - name: nvidia-${{ arch }}
  #   image: nvidia/cuda:12.8.0-devel-ubuntu24.04
  #   vendor: nvidia  # or amd, hygon, metax, moore, iluvatar, cambricon, ascend
  #   arch: [sm_80, sm_90]
  #   gpu: 1
"""


def starter_files(folder: Path, proposal: Proposal) -> dict[str, str]:
    """Text by relative path."""
    files = {"matrix.yaml": matrix_text(proposal), "noxfile.py": NOXFILE}
    # A reports folder that is already in use may hold the project's own files, which git must go on seeing.
    if not (folder / "reports").exists():
        files["reports/.gitignore"] = "*\n"
    return files


def write_new(folder: Path, files: Mapping[str, str]) -> list[str]:
    """Write those files that do not exist yet, and return their names."""
    written = []
    for name, text in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with path.open("x", encoding="utf-8") as file:
                file.write(text)
        except FileExistsError:
            continue
        written.append(name)
    return written


def matrix_text(proposal: Proposal) -> str:
    keys = [
        _script("setup", proposal.setup, "installs dependencies; later phases have no network"),
        _setup_inputs(proposal),
        _script("activate", proposal.activate, "runs before every phase"),
        _script("build", proposal.build),
        _script("install", proposal.install),
    ]
    if not proposal.test:
        keys.append('# test: a script that writes JUnit XML into "$MATRIX_RESULTS"; no tests were found\n')
    keys.append(_script("test", proposal.test))
    if proposal.test and not proposal.junit:
        keys.append(
            'junit: false  # the exit code decides; remove this once the tests write XML into "$MATRIX_RESULTS"\n'
        )
    if proposal.artifacts:
        keys.append(f'artifacts: ["{proposal.artifacts}"]  # hashed and kept\n')
    if proposal.network:
        phases = ", ".join(["setup", *proposal.network])
        keys.append(f"network: [{phases}]  # they download; only `setup` can do that and still be reused\n")
    entries = _entries(proposal)
    default = "\ndefault: [host]\n" * (_GPU_ENTRY in entries)
    return f"{_HEADER}{default}\ndefaults:\n{textwrap.indent(''.join(keys), '  ')}\nentries:\n{entries}"


def _entries(proposal: Proposal) -> str:
    """The first one runs on a machine without a card."""
    nvidia = "    vendor: nvidia\n    compilers: [nvcc]\n"
    if proposal.asks_card_for_arch:
        nvidia += "    arch: sm_80  # make it your card's; the build sees no card to ask\n"
    back_ends, entries = dict(proposal.back_ends), _HOST_ENTRY
    if proposal.cuda:
        entries += nvidia
        if proposal.test:
            entries += f"    test: {{}}  # compiling needs no card, but the tests do\n{_GPU_ENTRY}{nvidia}"
    elif arguments := back_ends.pop("nvidia", None):
        entries += f"{_GPU_ENTRY}{nvidia}    env: {{CMAKE_ARGS: {arguments}}}\n"
    hints = [_BACK_END_HINT.format(vendor=name, upper=name.upper(), arguments=each) for name, each in back_ends.items()]
    if hints:
        return f"{entries}\n  # The project's other back ends, each in its vendor's image.{''.join(hints)}"
    return entries + _CONTAINER_HINT + _CARD_HINT


def _setup_inputs(proposal: Proposal) -> str:
    if proposal.setup_inputs is None:
        return ""
    names = json.dumps(proposal.setup_inputs, ensure_ascii=False)
    return f"inputs:\n  setup: {names}  # the only source files that `setup` can see, so other edits never repeat it\n"


def _script(key: str, script: str, comment: str = "") -> str:
    if not script:
        return ""
    return f"{key}: |{comment and f'  # {comment}'}\n{textwrap.indent(script, '  ')}\n"
