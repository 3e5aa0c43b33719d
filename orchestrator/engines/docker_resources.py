"""What a daemon holds for this cache folder. Other users and cache folders may share the daemon."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import docker

from orchestrator.engines.docker_api import Client, calling
from orchestrator.engines.docker_container import OWNER_LABEL, SAVED_REPOSITORY
from orchestrator.engines.seam import Resource, ResourceKind
from orchestrator.errors import EngineError
from orchestrator.folders import cache_folder, cache_id, write_atomically
from orchestrator.owners import is_gone
from orchestrator.store.items import read_label

CACHE_LABEL = "samebuild.cache"
BASES_LABEL = "samebuild.bases"
"""On a built image: the ids of all the images that it was built from, if they are known."""
BUILT_REPOSITORY = "samebuild-image"
# One recipe gives one image for everybody. Each cache folder that uses it adds a tag, and the last to leave removes it.
_CLAIM_REPOSITORY = "samebuild-used"


def ccache_volume(user: str = "") -> str:
    return f"samebuild-ccache-{cache_id()}{user}"


def _stamp(name: str) -> Path:
    return cache_folder() / "last-used" / name


def note_use(name: str) -> None:
    """A daemon does not record when an image or a volume was last used."""
    with suppress(OSError):
        write_atomically(_stamp(name), "")


def _last_use(name: str) -> float:
    with suppress(OSError):
        return _stamp(name).stat().st_mtime
    return 0


def claim(api: Client, image_id: str) -> None:
    """Mark a built image as one that this cache folder uses."""
    tag = f"{cache_id()}-{image_id.removeprefix('sha256:')[:24]}"
    note_use(tag)
    with suppress(EngineError), calling("tag an image"):
        api.tag(image_id, _CLAIM_REPOSITORY, tag)


def resources(api: Client) -> list[Resource]:
    with calling("list containers, images and volumes"):
        return [*_containers(api), *orphaned_images(api), *_built_images(api), *_volumes(api)]


def _removal(action: Callable[[], object], *, stamp: str | None = None) -> Callable[[], bool]:
    def remove() -> bool:
        try:
            with calling("remove it"), suppress(docker.errors.NotFound):
                action()
        except EngineError:  # such as an image that a container uses
            return False
        if stamp:
            _stamp(stamp).unlink(missing_ok=True)
        return True

    return remove


def _tags(image: dict[str, Any], repository: str) -> list[str]:
    # Podman puts a registry in front.
    names = (name.removeprefix("localhost/").removeprefix("docker.io/library/") for name in image["RepoTags"] or ())
    return [name for name in names if name.startswith(f"{repository}:")]


def _containers(api: Client) -> Iterator[Resource]:
    for container in api.containers(all=True, filters={"label": f"{CACHE_LABEL}={cache_id()}", "name": "samebuild-"}):
        if is_gone(container["Labels"].get(OWNER_LABEL, "")):
            remove = _removal(partial(api.remove_container, container["Id"], force=True, v=True))
            yield Resource(ResourceKind.CONTAINER, container["Names"][0].lstrip("/"), 0, container["Created"], remove)


def remove_image(api: Client, name: str) -> bool:
    """Whether it is gone."""
    return _removal(partial(api.remove_only, name))()


def orphaned_images(api: Client) -> list[Resource]:
    """Saved images of this cache folder whose item was evicted or never finished, each before the one that it rests on.

    Another container may have this host's name and cache path, so the process that saved one must have ended too.
    """
    orphans = []
    with calling("list images"):
        images = api.images(filters={"label": f"{CACHE_LABEL}={cache_id()}"})
        for image in sorted(images, key=lambda image: (image["Created"], image["Size"]), reverse=True):
            if is_gone(image["Labels"].get(OWNER_LABEL, "")):
                orphans += [
                    Resource(ResourceKind.SAVED, name, 0, image["Created"], partial(remove_image, api, handle))
                    for name, handle in _saved_names(api, image)
                    if not read_label(name.partition(":")[2])
                ]
    return orphans


def _saved_names(api: Client, image: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Each with what to remove it by.

    A daemon that is killed while it saves leaves the image untagged. Its comment then tells it from an image that the
    user made from ours, which inherits the labels.
    """
    yield from ((name, name) for name in _tags(image, SAVED_REPOSITORY))
    if not set(image["RepoTags"] or ()) - {"<none>:<none>"}:
        with suppress(docker.errors.NotFound):
            if (comment := api.inspect_image(image["Id"])["Comment"]).startswith(f"{SAVED_REPOSITORY}:"):
                yield comment, image["Id"]


def _built_images(api: Client) -> Iterator[Resource]:
    def leave(image_id: str, own: str) -> None:
        image = api.inspect_image(image_id)
        if _tags(image, _CLAIM_REPOSITORY) != [own]:
            api.remove_only(own)
            return
        for name in (*_tags(image, BUILT_REPOSITORY), own):
            api.remove_only(name)
        # Each line of its Dockerfile left an untagged image, down to a base that is the user's.
        bases = (image["Config"].get("Labels") or {}).get(BASES_LABEL, "").split()
        with suppress(docker.errors.APIError):  # another image rests on it too
            while bases and image["Parent"] and (image := api.inspect_image(image["Parent"]))["Id"] not in bases:
                if image["RepoTags"] or image["RepoDigests"]:
                    break
                api.remove_only(image["Id"])

    for image in api.images(filters={"reference": _CLAIM_REPOSITORY}):
        for name in _tags(image, _CLAIM_REPOSITORY):
            if (tag := name.partition(":")[2]).startswith(f"{cache_id()}-"):
                remove = _removal(partial(leave, image["Id"], name), stamp=tag)
                yield Resource(ResourceKind.BUILT, name, image["Size"], _last_use(tag), remove)


def _volumes(api: Client) -> Iterator[Resource]:
    names = [volume["Name"] for volume in api.volumes()["Volumes"] or () if volume["Name"].startswith(ccache_volume())]
    sizes = {}
    if names:
        with suppress(docker.errors.APIError):  # the daemon answers one such question at a time
            sizes = {volume["Name"]: volume["UsageData"]["Size"] for volume in api.df()["Volumes"]}
    for name in names:
        remove = _removal(partial(api.remove_volume, name), stamp=name)
        yield Resource(ResourceKind.CCACHE, name, max(sizes.get(name, 0), 0), _last_use(name), remove)
