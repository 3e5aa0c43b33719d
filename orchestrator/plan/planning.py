"""From an entry to its steps."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple

from orchestrator.devices.vendor import Vendor
from orchestrator.engines.seam import HOST_IMAGE
from orchestrator.matrix.entry import Entry, Gpu, SuiteSettings, Volume
from orchestrator.plan.given import GivenSources
from orchestrator.plan.keys import KEYED_SETTINGS, LEASING_SETTINGS
from orchestrator.plan.resolved import ResolvedEntry
from orchestrator.plan.step import SOURCE_STEP, Description, Limits, Reuse, Script, Step
from orchestrator.shards.splitting import splits_itself
from orchestrator.sources.snapshot import ENTRY_VARIABLE

# Past either, copying a source takes longer than the container that it costs to save it.
_LARGE_FILES, _LARGE_BYTES = 2000, 32 << 20
_COMPILING = ("compilers", "reproducible", "ccache")


@dataclass(frozen=True)
class Plan:
    building: list[Step]
    """Each starts from the state that the one before it left."""
    testing: list[list[Step]]
    """Each starts from the last of those states. The lists run in turn, and the shards in one side by side."""

    @property
    def steps(self) -> list[Step]:
        return [*self.building, *(step for shards in self.testing for step in shards)]


def plan_entry(resolved: ResolvedEntry) -> Plan:
    return Plan(_building(resolved), [] if resolved.options.build_only else list(_testing(resolved)))


def plan_shell(resolved: ResolvedEntry, *, built: bool, devices: bool, network: bool) -> tuple[list[Step], Step]:
    """The steps that lead up to an interactive shell, and the step that it opens in: a test's, or else the build's."""
    entry = resolved.entry
    if not built:
        unbuilt = entry.model_copy(update={"build": "", "install": "", "load": "", "artifacts": ()})
        resolved = replace(resolved, entry=unbuilt)
    building = [replace(step, reuse=replace(step.reuse, keep_failure=True)) for step in _building(resolved)]
    phase = "test" if built else "build"
    access = _access(entry, phase)
    access = access._replace(network=access.network or network, devices=entry.device_count if devices else 0)
    shell = _step(resolved, phase, [], access)
    return building, replace(shell, description=replace(shell.description, variables={ENTRY_VARIABLE: entry.name}))


class _Access(NamedTuple):
    """What a running container can neither gain nor lose. Scripts can share a step only if they agree in it."""

    network: bool = False
    secrets: tuple[str, ...] = ()
    volumes: tuple[Volume, ...] = ()
    devices: int = 0


def _access(entry: Entry, phase: str, suite: SuiteSettings | None = None) -> _Access:
    return _Access(
        phase in entry.network,
        next((names for name, names in entry.secrets.items() if name == phase), ()),
        tuple(volume for volume in entry.volumes if phase in volume.phases),
        entry.devices_for(phase) if not suite or suite.gpu is None else suite.gpu,
    )


def _building(resolved: ResolvedEntry) -> list[Step]:
    entry = resolved.entry
    scripts = {phase: Script(phase=phase, text=text) for phase, text in entry.scripts.items()}
    steps = []
    if setup := scripts.pop("setup", None):
        steps.append(_step(resolved, "setup", [setup], _access(entry, "setup")))
    if _is_large(resolved) and not (setup and entry.inputs.setup == entry.inputs.build):
        steps.append(_step(resolved, SOURCE_STEP, [], _Access()))
    # An entry without a `build` has the step too: it learns the toolchain, and collects what `setup` made.
    build = scripts.pop("build", None)
    access = _access(entry, "build") if build else _Access(volumes=_access(entry, "build").volumes)
    steps.append(_step(resolved, "build", [build] if build else [], access))
    for access, group in groupby(scripts.values(), lambda script: _access(entry, script.phase)):
        together = list(group)
        steps.append(_step(resolved, together[0].phase, together, access))

    names = [step.name for step in steps]
    collector = names.index("install" if "install" in names else "load" if "load" in names else "build")
    description = replace(steps[collector].description, artifacts=entry.artifacts)
    steps[collector] = replace(steps[collector], description=description)
    for index in range(names.index("build"), collector):
        steps[index] = replace(steps[index], salvage=entry.artifacts)
    return steps


def _is_large(resolved: ResolvedEntry) -> bool:
    snapshots = [resolved.source, *resolved.extra_sources.values()]
    files, size_bytes = sum(len(each.files) for each in snapshots), sum(each.size_bytes for each in snapshots)
    return files > _LARGE_FILES or size_bytes > _LARGE_BYTES


def _testing(resolved: ResolvedEntry) -> Iterator[list[Step]]:
    """Neighbouring suites share a container and a lease, so that one can use what another left, unless one is split."""
    entry, rounds = resolved.entry, range(1, resolved.options.repeat + 1)

    def sharing(name: str) -> tuple[_Access, str | None]:
        return _access(entry, "test", entry.test[name]), name if entry.test[name].shards > 1 else None

    for (access, _), group in groupby(entry.test, sharing):
        suites = {name: entry.test[name] for name in group}
        scripts = [
            Script(phase="test", suite=name, text=suite.run, env=suite.env, junit=entry.wants_junit(name), round=number)
            for number in rounds
            for name, suite in suites.items()
        ]
        step = _step(resolved, scripts[0].name, scripts, access)
        yield [step] if suites[scripts[0].suite].shards == 1 else list(_shards(resolved, scripts[0].suite, step))


def _shards(resolved: ResolvedEntry, name: str, step: Step) -> Iterator[Step]:
    entry, suite = resolved.entry, resolved.entry.test[name]
    by_itself = splits_itself([suite.run, entry.activate, *suite.env.values(), *entry.env.values()])
    description = replace(step.description, durations=None if by_itself else resolved.durations.get(name, {}))
    for index in range(suite.shards):
        variables = description.variables | {"MATRIX_SHARD": str(index), "MATRIX_SHARDS": str(suite.shards)}
        yield replace(step, description=replace(description, variables=variables), shard=index)


def _step(resolved: ResolvedEntry, name: str, scripts: Sequence[Script], access: _Access) -> Step:
    entry, options = resolved.entry, resolved.options
    is_test = name.partition(":")[0] == "test"
    keyed = [key for key in KEYED_SETTINGS if name != "setup" or key not in _COMPILING]
    description = Description(
        name=name,
        scripts=tuple(scripts),
        settings=Entry.model_construct(image=entry.image, **{key: getattr(entry, key) for key in keyed}),
        vendor=resolved.vendor if access.devices else _without_leasing(resolved.vendor),
        pins=options.pins,
        variables={ENTRY_VARIABLE: entry.name} if is_test or _may_read_name(resolved, scripts) else {},
        **access._asdict(),
    )
    globs = entry.inputs.test if is_test else entry.inputs.setup if name == "setup" else entry.inputs.build
    obstacle, advice = _obstacle(resolved, name, access)
    gpu = entry.gpu or Gpu.model_validate({})
    return Step(
        description=description,
        image=resolved.image,
        sources=GivenSources(resolved.source, tuple(resolved.extra_sources.items()), options.pins.source_path, globs),
        entry=entry.name,
        matrix_file=resolved.matrix_file,
        limits=Limits(
            timeouts={script.name: _timeout_seconds(entry, script) for script in scripts},
            cpus=entry.cpus,
            memory_bytes=entry.memory,
            shm_size_bytes=entry.shm_size,
        ),
        reuse=Reuse(
            read=options.read_cache,
            write=options.write_cache,
            max_age_seconds=entry.setup_max_age if name == "setup" else None,
            obstacle=obstacle,
            advice=advice,
        ),
        gpu=gpu.model_copy(update={"ids": tuple(options.devices) or gpu.ids}),
        volumes=resolved.volumes,
        secrets=resolved.secrets,
        urls=credential_texts(entry),
        follows_reads=bool(entry.paths),
        follows_commands=bool(entry.known_failure),
        optional=entry.optional and not options.strict,
    )


def _without_leasing(vendor: Vendor) -> Vendor:
    return Vendor.model_construct(**{key: value for key, value in vendor if key not in LEASING_SETTINGS})


def _may_read_name(resolved: ResolvedEntry, scripts: Sequence[Script]) -> bool:
    """A guess, which only decides whether the step is given the name. Without it, entries can share the step."""
    entry = resolved.entry
    texts = [*(script.text for script in scripts), *entry.env.values(), entry.activate, resolved.vendor.activate]
    snapshots = [resolved.source, *resolved.extra_sources.values()] if scripts else []
    return any(ENTRY_VARIABLE in text for text in texts) or any(each.reads_entry_name for each in snapshots)


def _timeout_seconds(entry: Entry, script: Script) -> float:
    return (script.phase == "test" and entry.test[script.suite].timeout) or entry.timeout_seconds(script.phase)


def _obstacle(resolved: ResolvedEntry, name: str, access: _Access) -> tuple[str | None, str | None]:
    """What the step can see that no key holds, and what to do about it. Age alone limits what `setup` fetches."""
    if access.volumes:
        return (
            f"it sees the volume {access.volumes[0].target}",
            "give the volume `phases: [test]` if only tests need it",
        )
    if access.devices:
        return "it sees a device", f"take `{name}` out of `gpu.phases`, and select the back end by an option"
    if name in ("setup", SOURCE_STEP):
        return None, None
    if access.network:
        return "it has a network", f"download in `setup`, and take `{name}` out of `network`"
    if resolved.image == HOST_IMAGE and not resolved.entry.reuse:
        return "it sees the host's own files", "use an image, or set `reuse: true` if those do not change"
    return None, None


def credential_texts(entry: Entry) -> tuple[str, ...]:
    """Those of the entry's texts that may hold a URL with credentials."""
    texts = [entry.activate, *entry.scripts.values(), *entry.env.values()]
    texts += [text for suite in entry.test.values() for text in (suite.run, *suite.env.values())]
    texts += [] if isinstance(entry.image, str) else entry.image.args.values()
    return tuple(text for text in texts if "@" in text)
