"""A Dockerfile and its context, listed by content on one host and laid out again on another."""

import os
import shutil
import stat
from pathlib import Path

from orchestrator.artifacts.digest import digest_file
from orchestrator.cluster.transfer import below
from orchestrator.engines.seam import Recipe
from orchestrator.store.blobs import Blobs
from orchestrator.values import Settings

_CONTEXT, _LONE_DOCKERFILE = "context", "Dockerfile"


class PackedRecipe(Settings):
    dockerfile: str
    files: dict[str, tuple[int, str]]
    """By path: the mode, which `COPY` carries into the image, and a file's sha256 or a link's target."""


def pack_recipe(recipe: Recipe) -> tuple[PackedRecipe, dict[str, Path]]:
    """What Docker would be sent, and where those contents are, by sha256."""
    from docker.utils.build import exclude_paths

    names = exclude_paths(str(recipe.context), recipe.ignored())
    paths = {f"{_CONTEXT}/{name}": recipe.context / name for name in names}
    dockerfile = next((name for name, path in paths.items() if path == recipe.dockerfile), _LONE_DOCKERFILE)
    paths[dockerfile] = recipe.dockerfile
    files, contents = {}, {}
    for name, path in paths.items():
        mode = path.lstat().st_mode
        if stat.S_ISREG(mode):
            sha256 = digest_file(path).sha256
            files[name], contents[sha256] = (mode, sha256), path
        elif stat.S_ISLNK(mode):
            files[name] = mode, os.readlink(path)  # noqa: PTH115 - Path would tidy the target
        elif stat.S_ISDIR(mode):
            files[name] = mode, ""
    return PackedRecipe(dockerfile=dockerfile, files=files), contents


def unpack_recipe(packed: PackedRecipe, store: Blobs, folder: Path) -> Recipe:
    """`store` must hold the contents."""
    (folder / _CONTEXT).mkdir(parents=True)
    # Children come before their folder, whose mode may forbid writing; links last, so that nothing goes through one.
    for name in sorted(packed.files, key=lambda name: (not stat.S_ISLNK(packed.files[name][0]), name), reverse=True):
        (mode, value), path = packed.files[name], below(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if stat.S_ISLNK(mode):
            path.symlink_to(value)
            continue
        if stat.S_ISDIR(mode):
            path.mkdir(exist_ok=True)
        else:
            shutil.copyfile(store.path(value), path)
        path.chmod(stat.S_IMODE(mode))
    return Recipe(below(folder, packed.dockerfile), folder / _CONTEXT)
