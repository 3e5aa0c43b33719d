"""A step's key: the digest of all that it can see. It holds no id, time or path of the host, and no credential."""

from collections.abc import Collection, Mapping

from orchestrator.folders import key_of
from orchestrator.plan import environment
from orchestrator.plan.given import Files
from orchestrator.plan.step import SOURCE_STEP, Description
from orchestrator.results.masking import Masker
from orchestrator.sources.snapshot import is_in_git, shape_of

KEYED_SETTINGS = (
    *("vendor", "arch", "platform", "user", "shell", "entrypoint", "activate", "env"),
    *("ulimits", "cap_add", "security_options", "ipc", "compilers", "reproducible", "ccache"),
)
"""The fields of an entry that a step is given as they are."""
LEASING_SETTINGS = frozenset(
    {
        *("listings", "addresses", "processes", "driver_files", "kfd", "id", "tool_folders", "tool_aliases"),
        *("list_timeout", "idle", "visible_env_nested", "visible_env_aliases", "methods"),
        *("ulimits", "cap_add", "security_options", "ipc", "count", "count_call", "count_advice"),
    }
)
"""The fields of a vendor that only a step with devices is given."""
OUR_PART = "what samebuild adds"

Parts = dict[str, str]
"""A digest of each part of a key, by the words that name it in a message."""


def described(description: Description) -> Parts:
    """The parts that the description alone decides."""
    settings = description.settings
    if description.name == SOURCE_STEP:  # a daemon saves the vendor's variables and mount points with the files
        own = {"`user`": settings.user, "the vendor's settings": description.vendor, OUR_PART: description.pins}
        return {"the step": SOURCE_STEP, **{words: digest(value) for words, value in own.items()}}
    values = {
        "the step": description.name,
        **{f"`{script.name}`": script for script in description.scripts},
        **{f"`{key}`": getattr(settings, key) for key in KEYED_SETTINGS if key != "env"},
        **{f"`env.{name}`": value for name, value in settings.env.items()},
        **{f"${name}": value for name, value in description.variables.items()},
        **{f"`{key}`": getattr(description, key) for key in ("network", "secrets", "volumes", "artifacts")},
        "`gpu`": description.devices,
        "the tests' durations": description.durations,
        "the vendor's settings": description.vendor,
        "the pinned settings": description.pins,
        OUR_PART: environment.signature(description),
    }
    return {words: digest(value) for words, value in values.items()}


def digest(value: object) -> str:
    """Without the credentials in its URLs. A state that holds one is never kept, so they need no key."""
    return key_of(_masked(value))


def _masked(value: object) -> object:
    if isinstance(value, str):
        return Masker(urls=[value]).text(value) if "@" in value and "://" in value else value
    if isinstance(value, Mapping):
        return {name: _masked(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_masked, value))
    return _masked(vars(value)) if hasattr(value, "__dict__") else value


def counted(files: Files, opened: Collection[str] | None) -> Files:
    """A file's content is left out only on the kernel's word that the step never opened it.

    git looks at files without opening them, so once `.git` was opened, or with no record, every file counts.
    """
    if opened is None or any(map(is_in_git, opened)):
        return files
    return {path: value if path in opened else shape_of(value) for path, value in files.items()}


def step_key(parts: Parts, files: Files, opened: Collection[str] | None) -> str:
    return key_of([parts, counted(files, opened)])
