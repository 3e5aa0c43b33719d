"""An entry of the matrix, after expansion. The descriptions here become the schema and the reference page."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag, field_validator, model_validator

from orchestrator.artifacts.check_rules import Check
from orchestrator.engines.grants import Capabilities, Ipc, SecurityOptions, Ulimits
from orchestrator.values import Bytes, Many, Seconds, Settings, Text, Words

PhaseName = Literal["setup", "build", "install", "load", "test"]
PHASES: tuple[PhaseName, ...] = ("setup", "build", "install", "load", "test")
OWN_VARIABLES = tuple(
    f"MATRIX_{word}" for word in ("ENTRY", "VENDOR", "ARCH", "PREFIX", "RESULTS", "JOBS", "SOURCES", "SHARDS", "SHARD")
)
PREFIX_VARIABLE = "$MATRIX_PREFIX/"
DEFAULT_TIMEOUT_SECONDS = 2 * 3600
# `set -e` overlooks a failure of `a` in `a && b`, and of `! a`. Where a list makes such a line whole, it is checked.
_ESCAPES_ERREXIT = re.compile(r"(! .*|.*&&.*)(?<![\\&|])(?<!;;)")
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def _join_lines(value: object) -> object:
    if not isinstance(value, list):
        return value
    for line in value:
        if not isinstance(line, str):
            raise ValueError(f"each line of a script must be text, not {line!r}; quote a line that holds ': '")
    return "\n".join(f"{line}\n(exit $?)" if _ESCAPES_ERREXIT.fullmatch(line.strip()) else line for line in value)


def _variable(name: str) -> str:
    if not _VARIABLE.fullmatch(name):
        raise ValueError(f"{name!r} is not a variable name; use letters, digits and '_'")
    return name


def _artifact_pattern(pattern: str) -> str:
    pattern = pattern.replace("${MATRIX_PREFIX}/", PREFIX_VARIABLE).removeprefix("./")
    rest = pattern.removeprefix(PREFIX_VARIABLE)
    if not rest or rest.startswith(("/", "$")) or ".." in rest.split("/"):
        raise ValueError(f"{pattern!r} must be relative to the source or start with {PREFIX_VARIABLE}, without '..'")
    return pattern


def _memory(size_bytes: int) -> int:
    if size_bytes < 1 << 20:
        raise ValueError(f"{size_bytes} bytes is too little; give a unit, as in 512m or 4g")
    return size_bytes


def _folder_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise ValueError(f"{name!r} names a folder; use letters, digits, '_', '.' and '-'")
    return name


Memory = Annotated[Bytes, AfterValidator(_memory)]
Script = Annotated[str, BeforeValidator(_join_lines, json_schema_input_type=Text | list[Text])]
Variable = Annotated[str, AfterValidator(_variable)]
Phases = Many[PhaseName]
Limit = Annotated[Seconds, Field(gt=0)]


def _short_form(key: str, model: type[Settings], short: Any = Text) -> BeforeValidator:
    """Lets `key`'s value stand for the whole mapping."""
    return BeforeValidator(
        lambda value: value if isinstance(value, dict | model) else {key: value}, json_schema_input_type=short | model
    )


class ImageRecipe(Settings):
    dockerfile: str = Field(description="The Dockerfile, relative to the matrix.")
    context: str | None = Field(None, description="The build context. Default: the Dockerfile's folder.")
    args: dict[str, Text] = Field({}, description="Build arguments.")


class Gpu(Settings):
    count: int = Field(1, ge=0, le=1024, description="How many devices; 0 for none.")
    wait: Seconds = Field(600, description="How long to wait for idle ones.")
    ids: Words = Field((), description="Choose only among these indexes or ids.")
    phases: Phases = Field(("test",), description="The phases that see the devices. Each takes a lease of its own.")


class SuiteSettings(Settings):
    run: Script = Field(min_length=1, description="The script.")
    junit: bool | None = Field(None, description="Overrides the entry's `junit`.")
    env: dict[Variable, Text] = Field({}, description="More variables, for this suite alone.")
    gpu: int | None = Field(None, ge=0, le=1024, description="How many devices it needs. Default: `gpu.count`.")
    timeout: Limit | None = Field(None, description="Its limit, for each shard. Default: that of `test`.")
    shards: int = Field(1, ge=1, le=256, description="Splits it into this many steps, each with its own lease.")
    min_passed: int = Field(0, ge=0, description="It fails if fewer tests than this pass.")
    may_skip: bool = Field(False, description="It is in order if all its tests are skipped.")


class StepInputs(Settings):
    """Globs for the source files that a step is given, with `!` to exclude. The last one that matches decides."""

    setup: Words = Field(("**",), description="For `setup`.")
    build: Words = Field(("**",), description="For `build`, `install` and `load`.")
    test: Words = Field(("**",), description="For the tests.")


class KnownFailure(Settings):
    reason: Text = Field(min_length=1, description="Why it fails; shown in reports.")
    log: Text | None = Field(
        None, min_length=1, description="A regular expression for each failed test's output, or a failed build's log."
    )
    tests: Words = Field((), description="Globs for the names of the tests that may fail.")

    @field_validator("log")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"not a regular expression: {error}") from None
        return pattern

    @model_validator(mode="after")
    def _has_pattern(self) -> Self:
        if not self.log and not self.tests:
            raise ValueError("needs `log` or `tests`, so that another failure is still reported")
        return self


class ExtraSource(Settings):
    path: str | None = Field(None, description="A folder, relative to the matrix.")
    git: str | None = Field(None, description="A git URL, or a repository's path relative to the matrix.")
    ref: Text = Field("HEAD", description="The branch, tag or commit of `git`.")
    submodules: bool = Field(True, description="With `false`, its submodules are left out, and not fetched.")

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        if (self.path is None) == (self.git is None):
            raise ValueError("needs either `path` or `git`")
        return self


class Requirement(Settings):
    """A compiler that must exist. `clang++ >= 17, < 20` is short for a name and a version."""

    name: str = Field(min_length=1, description="A program on the entry's PATH, or its path.")
    version: Text | None = Field(None, description="Comparisons joined by commas, such as `>= 17, < 20`.")
    flags: Words = Field((), description="Flags that it must take without a warning.")

    @field_validator("version")
    @classmethod
    def _is_range(cls, version: str | None) -> str | None:
        if version and not all(re.fullmatch(r"\s*([<>]=?|[=!]=)?\s*\d+(\.\d+)*\s*", p) for p in version.split(",")):
            raise ValueError(f"{version!r} is not a version range; write it like '>= 17, < 20'")
        return version


def _split_requirement(value: object) -> object:
    if isinstance(value, str) and (match := re.fullmatch(r"\s*([^<>=!]*?)\s*([<>=!].*)?", value)):
        return {"name": match[1], "version": match[2]}
    return value


class Volume(Settings):
    """`HOST:INSIDE` is short for a read-only volume, and `HOST:INSIDE:rw` for a writable one."""

    source: str = Field(min_length=1, description="On the host, relative to the matrix.")
    target: str = Field(pattern="^/.", description="The absolute path inside.")
    writable: bool = Field(False, description="Whether the entry may change it.")
    relabel: bool = Field(False, description="Relabel it for SELinux (`:z`).")
    phases: Phases = Field(PHASES, description="The phases that see it. A step with a volume is never reused.")


def _split_volume(value: object) -> object:
    if not isinstance(value, str):
        return value
    source, target, options, *extra = [*value.split(":"), "", ""]
    flags = set(options.split(",")) - {""}
    if any(extra) or flags - {"ro", "rw", "z"}:
        raise ValueError(f"{value!r} is not a volume; write HOST:INSIDE, then :rw or :z if needed")
    return {"source": source, "target": target or source, "writable": "rw" in flags, "relabel": "z" in flags}


def _name_suites(value: object) -> object:
    return value if isinstance(value, dict) else {"": value} if value else {}


def _every_phase(value: object) -> object:
    return value if isinstance(value, dict) else dict.fromkeys(PHASES, value)


def _network_phases(value: object) -> object:
    if not isinstance(value, str | bool):
        return value
    word = str(value).lower()
    return PHASES if word in ("true", "yes", "on") else () if word in ("false", "no", "off", "none") else [value]


ImageSetting = Annotated[
    Annotated[str, Field(pattern=r"^\S+$"), Tag("")] | Annotated[ImageRecipe, Tag("-")],
    Discriminator(lambda value: "" if isinstance(value, str) else "-"),
]
Suites = Annotated[
    dict[str, Annotated[SuiteSettings, _short_form("run", SuiteSettings, Script)]],
    BeforeValidator(_name_suites, json_schema_input_type=Script | dict[str, Script | SuiteSettings]),
]
Requirements = Many[
    Annotated[Requirement, BeforeValidator(_split_requirement, json_schema_input_type=str | Requirement)]
]
Volumes = Many[Annotated[Volume, BeforeValidator(_split_volume, json_schema_input_type=str | Volume)]]
Timeouts = Annotated[
    dict[PhaseName, Limit],
    BeforeValidator(_every_phase, json_schema_input_type=Seconds | dict[PhaseName, Seconds]),
]
Secrets = Annotated[
    dict[PhaseName, Many[Variable]],
    BeforeValidator(_every_phase, json_schema_input_type=Many[Variable] | dict[PhaseName, Many[Variable]]),
]
GivenFiles = Annotated[
    StepInputs,
    BeforeValidator(
        lambda value: dict.fromkeys(StepInputs.model_fields, value) if isinstance(value, str | list) else value,
        json_schema_input_type=Words | StepInputs,
    ),
]
NetworkPhases = Annotated[
    tuple[PhaseName, ...], BeforeValidator(_network_phases, json_schema_input_type=bool | list[PhaseName])
]
Patterns = Many[Annotated[str, AfterValidator(_artifact_pattern)]]
Sources = dict[
    Annotated[str, AfterValidator(_folder_name)], Annotated[ExtraSource, _short_form("path", ExtraSource, str)]
]


class Entry(Settings):
    name: Text = Field("", description="Unique after expansion. Default: made from vendor, arch and axis values.")
    image: ImageSetting = Field(
        description="A reference, a recipe, or `host` for this machine's toolchain. A list multiplies."
    )
    platform: str | None = Field(None, description="The image's platform, such as `linux/arm64`.")
    vendor: str = Field("cpu", description="`cpu`, a built-in vendor, or a key of `vendors`. A list multiplies.")
    arch: Text | None = Field(None, description="The device architecture, such as `sm_90`. A list multiplies.")
    axes: dict[str, Text] = Field({}, description="Values for `${{ name }}`. Lists multiply.")
    gpu: Annotated[Gpu, _short_form("count", Gpu, int)] | None = Field(
        None, description="Devices to lease, by default for the tests. Without it no phase sees any."
    )
    device_code: bool = Field(True, description="With `false`, a vendor's entry need not build anything for it.")

    setup: Script = Field("", description="Installs dependencies. The only phase with a network by default.")
    build: Script = Field("", description="Makes the product.")
    install: Script = Field("", description="Installs it. Artifacts are collected next.")
    load: Script = Field("", description="Checks that need no device.")
    test: Suites = Field({}, description="One script, or named suites. Each writes JUnit XML into `$MATRIX_RESULTS`.")
    junit: bool = Field(True, description="With `false`, a suite's exit code alone decides.")
    artifacts: Patterns = Field(
        (), description="Globs, relative to the source or starting with `$MATRIX_PREFIX/`. Each must match."
    )
    checks: Many[Check] = Field((), description="What the artifacts must and must not contain.")
    compilers: Requirements = Field((), description="Programs that must exist. They are fingerprinted.")
    sources: Sources = Field({}, description="Extra sources, each copied to `$MATRIX_SOURCES/NAME`.")

    inputs: GivenFiles = Field(
        default_factory=lambda: StepInputs.model_validate({}),
        description="The source files that it is given: globs, or globs by step.",
    )
    setup_max_age: Seconds = Field(20 * 3600, description="How long a `setup` is reused. Default: 20h.")
    reuse: bool = Field(False, description="On `image: host`, reuse builds although the host's files are not keyed.")

    optional: bool = Field(False, description="Skip it where the engine, image, compiler or device is missing.")
    known_failure: KnownFailure | None = Field(None, description="A failure that does not fail the run.")
    tags: Words = Field((), description="Extra selectors.")
    paths: Words = Field(
        (), description="Globs for files that always affect it. `--changed-since` may skip it for changes to others."
    )

    env: dict[Variable, Text] = Field(
        {}, description="Variables for every phase. In a value, only `$MATRIX_...` and its own name are expanded."
    )
    secrets: Secrets = Field(
        {}, description="Variables taken from the caller and masked in all that is kept: a list, or lists by phase."
    )
    activate: Script = Field("", description="Runs before every phase, in its shell. A lone path is sourced.")
    shell: str | None = Field(None, description="Runs the phases. Default: `bash`, or `sh` in an image without it.")
    entrypoint: Words = Field((), description="A command put before the shell. The image's ENTRYPOINT is not used.")
    user: Text | None = Field(None, description="The container's user. Default: the image's.")
    timeout: Timeouts = Field({}, description="One limit for each phase, or limits by phase. Default: 2h.")
    cpus: float | None = Field(None, gt=0, description="Cores to reserve; also `$MATRIX_JOBS`. Default: a fair share.")
    memory: Memory | None = Field(None, description="Memory to reserve, and the limit.")
    shm_size: Memory | None = Field(None, description="The size of `/dev/shm`. Default: 256m, or 8g with devices.")
    network: NetworkPhases = Field(("setup",), description="The phases with a network; or `true` or `false` for all.")
    volumes: Volumes = Field((), description="Host paths to mount.")
    ulimits: Ulimits = Field({}, description="Such as `memlock: -1`; -1 is no limit.")
    cap_add: Capabilities = Field((), description="Linux capabilities to add, such as `SYS_PTRACE`.")
    security_options: SecurityOptions = Field((), description="As for `docker run --security-opt`.")
    ipc: Ipc | None = Field(None, description="With `host`, tests and phases with devices share the host's IPC.")
    reproducible: bool = Field(True, description="With `false`, no flags are added to make compilers repeatable.")
    ccache: bool = Field(True, description="With `false`, the image's ccache is left alone.")

    @property
    def device_count(self) -> int:
        """The most devices that any of its phases or suites needs."""
        counts = [*map(self.devices_for, PHASES), *(suite.gpu or 0 for suite in self.test.values())]
        return max(counts)

    def devices_for(self, phase: str) -> int:
        return self.gpu.count if self.gpu and phase in self.gpu.phases else 0

    def devices_for_suite(self, name: str) -> int:
        return self.devices_for("test") if (count := self.test[name].gpu) is None else count

    @property
    def secret_names(self) -> list[str]:
        return list(dict.fromkeys(name for names in self.secrets.values() for name in names))

    @property
    def image_name(self) -> str:
        return self.image if isinstance(self.image, str) else self.image.dockerfile

    @property
    def scripts(self) -> dict[str, str]:
        """The scripts that it has before the tests, by phase, in order."""
        return {phase: script for phase in PHASES[:-1] if (script := getattr(self, phase)).strip()}

    def wants_junit(self, suite: str) -> bool:
        return self.junit if (own := self.test[suite].junit) is None else own

    def timeout_seconds(self, phase: str) -> float:
        return next((limit for name, limit in self.timeout.items() if name == phase), DEFAULT_TIMEOUT_SECONDS)
