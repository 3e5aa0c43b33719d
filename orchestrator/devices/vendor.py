"""A vendor: how to compile for its devices, and how to list, expose and count them.

The built-in ones are the files in `vendors/`, which have the same keys as a matrix's `vendors` block.
"""

import re
import shlex
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from types import MappingProxyType
from typing import Annotated, Any, Literal

import yaml
from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema

from orchestrator.engines.grants import Capabilities, Ipc, SecurityOptions, Ulimits
from orchestrator.values import Many, Seconds, Settings, Text, Words

_FOLDER = Path(__file__).with_name("vendors")


def _regex(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}") from None
    return pattern


def _command(command: str) -> str:
    if not shlex.split(command):
        raise ValueError("needs a program to run")
    return command


def _template(*names: str) -> AfterValidator:
    def check(template: str) -> str:
        if unknown := set(re.findall(r"\{(\w*)\}", template)) - set(names):
            raise ValueError(f"{{{min(unknown)}}} is unknown here; use {', '.join(f'{{{n}}}' for n in names)}")
        return template

    return AfterValidator(check)


def _arch_rules(rules: dict[str, str]) -> dict[str, str]:
    for pattern, arch in rules.items():
        try:
            re.sub(pattern, arch, "")
        except (re.error, IndexError) as error:
            raise ValueError(f"{arch!r}: {error}") from None
    return rules


_of_a_card = _template("index", "id", "pci", "uuid")
Regex = Annotated[str, AfterValidator(_regex)]
Command = Annotated[str, AfterValidator(_command)]
Variable = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
Paths = Many[Annotated[str, Field(pattern="^/."), _template("minor")]]
ArchRules = Annotated[dict[Regex, Text], AfterValidator(_arch_rules)]
ArchSpelling = Annotated[
    dict[Regex, Annotated[Text, _template("arch")]],
    BeforeValidator(lambda value: {".+": value} if isinstance(value, str) else value),
    AfterValidator(_arch_rules),
    WithJsonSchema({"anyOf": [{"type": "string"}, {"type": "object", "additionalProperties": {"type": "string"}}]}),
]
Method = Literal["nodes", "runtime", "cdi"]
Fact = Literal[
    "index",
    "uuid",
    "pci",
    "board",
    "chip",
    "model",
    "driver",
    "arch",
    "memory",
    "memory_used",
    "memory_total",
    "memory_percent",
    "utilization",
    "pid",
]


class Listing(Settings):
    """A command that prints one record for each card or process, and how to read it."""

    command: Command = Field(description="A program and its arguments. No shell runs it.")
    format: Literal["csv", "json", "table", "pattern"] = Field(description="How its output is laid out.")
    records: Regex = Field(
        "",
        description="Finds the records. For `json`, the top-level keys that hold them; for `table` and `csv`, the "
        "header's first line; for `pattern`, one record, whose named groups are its columns.",
    )
    columns: Words = Field((), description="For `csv` without a header line: the names of its columns.")
    facts: dict[Fact, Many[Regex]] = Field(
        description="For each fact, patterns for the name of its column. The first that matches a column is used."
    )
    driver: Regex | None = Field(None, description="Finds the driver's version outside the records: its first group.")
    foreign: Regex | None = Field(None, description="Finds the mark of another vendor's tool of the same name.")
    optional: bool = Field(False, description="For `processes`: if the command fails, memory and utilization decide.")


class Idle(Settings):
    memory_mib: float = Field(256, ge=0, description="The most memory in use on an idle card.")
    memory_percent: float = Field(0, ge=0, le=100, description="The same, for a listing that gives only a share.")
    utilization_percent: float = Field(5, ge=0, le=100, description="The highest utilization of an idle card.")
    processes: bool = Field(True, description="With `false`, a process on a card does not make it busy.")
    models_without_memory: Regex = Field(
        "", description="Finds the models whose tool never tells their memory use. Utilization and processes decide."
    )


class MinorSource(Settings):
    file: Annotated[str, _of_a_card] | None = Field(None, description="A file to read.")
    command: Annotated[Command, _of_a_card] | None = Field(None, description="Or a command to run.")
    pattern: Regex = Field(description="Its first group is the number.")


class Nodes(Settings):
    card: Paths = Field((), description="Each card's own nodes, such as `/dev/nvidia{minor}`.")
    drm: bool = Field(False, description="Whether a card also has the `/dev/dri` nodes of its PCI address.")
    shared: Paths = Field((), description="Nodes that every card needs.")
    optional: Paths = Field((), description="Nodes that are passed where they exist.")
    create: Command | None = Field(None, description="Run on the host when a node is missing, to make it.")
    minor: Many[MinorSource] = Field((), description="Where to learn a card's `{minor}`.")
    minor_is_index: bool = Field(
        False, description="Whether nodes are numbered in the listing's order, when nothing else gives `{minor}`."
    )
    mounts: Paths = Field((), description="The driver's files and folders, read-only in every phase where they exist.")
    libraries: Words = Field((), description="Globs for the driver's libraries. The first marks their folder.")
    library_folders: Paths = Field((), description="Where to look for them, before the system's folders.")
    security_options: SecurityOptions = Field(
        (), description="Like the vendor's own, but only where cards are given by nodes."
    )


class Toolkit(Settings):
    """The vendor's container runtime and CDI names."""

    runtime: str | None = Field(None, description="The runtime's name in the engine.")
    env: Many[Variable] = Field((), description="The variables that the runtime reads.")
    device: Annotated[str, _of_a_card] = Field(
        "{index}", description="How they name a card. An index is used only if the listing has all the host's cards."
    )
    none: Text = Field("void", description="Their value for no card.")
    extra_env: dict[Variable, Text] = Field({}, description="Also set when the runtime is used.")
    cdi: Many[Annotated[str, _of_a_card]] = Field(
        (),
        description="A card's possible CDI names, such as `nvidia.com/gpu={id}`. For `{index}`, the number is used "
        "under which the CDI file has the card's nodes.",
    )


class CountCall(Settings):
    """A function of the GPU runtime that takes a pointer to an int and returns 0 on success."""

    libraries: Words = Field(min_length=1, description="Names or paths of its library. The first that loads is used.")
    function: Variable = Field(description="The function.")
    init: Variable | None = Field(None, description="A function to call first, with the argument 0.")
    address: Variable | None = Field(
        None, description="A function `(char *text, int size, int device)` that tells a device's PCI address."
    )


class Vendor(Settings):
    name: str = Field("", description="Its key in `vendors`.")

    activate: Text = Field("", description="Shell text run before every phase, ahead of the entry's `activate`.")
    compilers: Words = Field((), description="Its compilers. Those that the image has are fingerprinted.")
    sdk_version: Text = Field("", description="Shell text that prints the SDK's version.")
    arch_flag: Annotated[str, _template("arch")] = Field("", description="Selects an arch, such as `-arch={arch}`.")
    source_suffix: str = Field(".cpp", description="The suffix of a device source file.")
    language_flags: Words = Field((), description="Flags that make its compiler read a device source file.")
    arch_example: Text = Field("", description="An arch, for messages.")
    arch_pattern: Regex = Field(
        "(?P<family>.+)",
        description="What an arch looks like. A card suits an arch if the groups `family` are equal and its "
        "`revision` is no lower. With a group `exact` the revisions must be equal; with `portable` any later "
        "family suits.",
    )
    archs: ArchRules = Field({}, description="From a pattern for a card's listed arch or model to its arch.")
    arch_groups: dict[Text, Regex] = Field(
        {}, description="From an arch that stands for several to a pattern for the archs of the cards that it suits."
    )
    arch_env: dict[Variable, ArchSpelling] = Field(
        {},
        description="Variables that tell build tools the arch. Each is a template such as `{arch}`, or a mapping "
        "from patterns for the arch to templates, which may use the pattern's groups.",
    )
    runtime_libraries: Words = Field(
        (), description="Globs for its runtime's libraries. A binary that needs one was built for this vendor."
    )
    backend_advice: str = Field("", description="How builds usually select it, for one that did not.")

    list: Text | None = Field(
        None,
        description="Shell text, run on the host in the matrix's folder, that prints a JSON list of `{index, id, "
        "memory_used_mib, memory_total_mib, utilization_percent}`, each optionally with `arch`, `nodes`, `model`, "
        "`driver`, `pci` and `pids`. It replaces `listings` and `processes`.",
    )
    listings: Many[Listing] = Field((), description="Ways to list the cards. The first that gives any is used.")
    addresses: Listing | None = Field(None, description="Gives `index` and `pci`, when a listing lacks the address.")
    processes: Listing | None = Field(None, description="Gives each process's `pid`, and facts that name its card.")
    driver_files: Paths = Field((), description="Files that hold the driver's version, when a listing lacks it.")
    kfd: bool = Field(False, description="Whether `/sys/class/kfd` gives the cards' archs and processes.")
    id: Annotated[str, _template("uuid", "pci", "board", "chip")] = Field(
        "{pci}", description="A card's id, which names its lock. It must be the same for everyone on the host."
    )
    tool_folders: Paths = Field((), description="Where to look for a listing's program after PATH.")
    tool_aliases: dict[Text, Text] = Field({}, description="From a program to the name that it has on other hosts.")
    list_timeout: Seconds = Field(20, gt=0, description="How long a listing may take.")
    idle: Idle = Field(default_factory=lambda: Idle.model_validate({}), description="When a card counts as idle.")

    visible_env: Many[Variable] = Field(
        (), description="Variables by which programs choose cards. Where the caller has one, it limits the choice."
    )
    visible_env_nested: bool = Field(False, description="Whether each of them counts within what the last one left.")
    visible_env_aliases: dict[Variable, Variable] = Field(
        {}, description="From one of them to the variable that programs obey in its place where it is not set."
    )
    methods: Many[Method] = Field(
        ("nodes", "cdi", "runtime"), description="Ways to hand cards to a container. The first that works is used."
    )
    nodes: Nodes = Field(
        default_factory=lambda: Nodes.model_validate({}),
        description="What a container needs where there is no toolkit.",
    )
    toolkit: Toolkit = Field(
        default_factory=lambda: Toolkit.model_validate({}), description="Its container runtime and CDI names."
    )
    ulimits: Ulimits = Field({}, description="For a container with cards, where the engine grants them.")
    cap_add: Capabilities = Field((), description="For a container with cards, besides the entry's.")
    security_options: SecurityOptions = Field((), description="For a container with cards, besides the entry's.")
    ipc: Ipc = Field("private", description="For a container with cards, unless the entry sets it.")

    count: Text | None = Field(
        None, description="Shell text, run inside the entry, that prints how many devices a program can use."
    )
    count_call: CountCall | None = Field(None, description="How to ask the GPU runtime, where there is no `count`.")
    count_advice: str = Field("", description="What to try when the count fails.")

    @property
    def has_devices(self) -> bool:
        return bool(self.list or self.listings)

    def accepts_arch(self, arch: str) -> bool:
        """Whether it is spelt like one of this vendor's. Only a compiler can say that it exists."""
        return re.fullmatch(self.arch_pattern, arch) is not None

    def arch_variables(self, arch: str | None) -> dict[str, str]:
        """`arch_env` filled in. A variable that has no spelling for this arch is left out."""
        variables: dict[str, str] = {}
        for name, spellings in self.arch_env.items() if arch else ():
            for pattern, template in spellings.items():
                if match := re.fullmatch(pattern, arch or ""):
                    variables.setdefault(name, match.expand(template).replace("{arch}", match[0]))
        return variables

    def suits(self, card_arch: str | None, arch: str | None) -> bool:
        """False only if it is known that code for `arch` is not meant for such a card."""
        if not card_arch or not arch:
            return True
        if group := self.arch_groups.get(arch.partition(":")[0]):
            return card_arch == arch or re.fullmatch(group, card_arch, re.IGNORECASE) is not None
        card_match, match = (re.fullmatch(self.arch_pattern, name, re.IGNORECASE) for name in (card_arch, arch))
        if not card_match or not match:
            return card_arch.lower() == arch.lower()
        card, code = card_match.groupdict(), match.groupdict()
        if not card.get("family") or not code.get("family"):
            return True
        has, needs = _generation(card), _generation(code)
        if code.get("exact"):
            return has == needs
        return has >= needs and (has[0] == needs[0] or bool(code.get("portable")))


def _generation(groups: Mapping[str, str | None]) -> tuple[str, str]:
    """Padded, so that numbers sort as numbers."""
    return (groups["family"] or "").lower().zfill(8), (groups.get("revision") or "").zfill(8)


def fill(template: str, values: Mapping[str, object]) -> str | None:
    """The template with each `{name}` replaced, or None if one of the values is unknown."""
    if any(values.get(name) is None for name in re.findall(r"\{(\w+)\}", template)):
        return None
    return re.sub(r"\{(\w+)\}", lambda match: str(values[match[1]]), template)


@cache
def vendor_names() -> tuple[str, ...]:
    """The built-in vendors, `cpu` first."""
    return tuple(sorted((path.stem for path in _FOLDER.glob("*.yaml")), key=lambda name: (name != "cpu", name)))


@cache
def built_in_settings(name: str) -> Mapping[str, Any]:
    """A built-in vendor's file, not validated. Empty for another name."""
    if name not in vendor_names():
        return {}
    settings: dict[str, Any] = yaml.load((_FOLDER / f"{name}.yaml").read_bytes(), yaml.CBaseLoader)
    return settings


def make_vendor(name: str, overrides: Mapping[str, object] = MappingProxyType({})) -> Vendor:
    """A built-in vendor with some parts replaced, or a new one. Mappings are merged key by key.

    Raises pydantic.ValidationError.
    """
    return Vendor.model_validate({**_merge(built_in_settings(name), overrides), "name": name})


def _merge(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in overrides.items():
        both_mappings = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        merged[key] = _merge(base[key], value) if both_mappings else value
    return merged
