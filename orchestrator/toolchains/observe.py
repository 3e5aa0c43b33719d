"""Learn which compilers a build really ran."""

import posixpath
import re
import shlex
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from orchestrator.results.toolchain import UNKNOWN, Compiler, ObjectCounts, Toolchain
from orchestrator.toolchains.fingerprint import offer, probe, read_digests
from orchestrator.toolchains.probe_cache import is_keyed, remembered
from orchestrator.toolchains.processes import Sightings, Watcher
from orchestrator.toolchains.workspace import HOME, Workspace

_MOST_COMPILERS = 32
_MIRROR = re.compile(rf"{HOME}/mirror/\d")
# The scratch folder would otherwise be saved with the build.
_READ_LOG = f"cd {HOME} && [ -f calls ] && {{ sort -u calls; cat objects; : >objects; rm -rf scratch/*; true; }}"


@contextmanager
def watch(workspace: Workspace) -> Iterator[Watcher]:
    """Watch the container's processes meanwhile, where this host can see them."""
    watcher = Watcher(workspace.host_pid())
    try:
        yield watcher
    finally:
        watcher.stop()


def observed(workspace: Workspace, toolchain: Toolchain, watcher: Watcher, *, cache_key: str | None) -> Toolchain:
    """The toolchain with `used`, `used_from` and `objects` filled in, from the stubs' log and what the watcher saw."""
    log = workspace.capture(_READ_LOG)
    sources = [
        source
        for source, works in (("its compiler calls", log.exit_code == 0), ("watching its processes", watcher.works))
        if works
    ]
    logged, watched = _read_log(log.text), watcher.sightings
    called, seen, named = map(_tidy, (logged.ran, watched.ran, logged.named | watched.named))
    known = _fingerprints(workspace, toolchain, [*called, *seen, *named], cache_key)

    def compiler(name: str) -> Compiler:
        return known.get(name) or Compiler(name=name, path=name)

    # The watcher also sees what a stub runs, under other names, and only when that was not a cache hit.
    logged_ends = {compiler(name).path for name in called}
    only_seen = [name for name in seen if compiler(name).path not in logged_ends]
    used = {name: compiler(name) for name in called + only_seen}
    ends = {one.path for one in used.values()}
    for name in named:
        # A variable counts only if it names a wrapper, and that leads to a compiler that ran.
        if (wrapper := compiler(name)).wrapper_sha256 and wrapper.path in ends and " " not in name:
            used.setdefault(wrapper.via[0], replace(wrapper, name=wrapper.via[0]))
    pairs = logged.wrapped | {pair for pair in watched.wrapped if _real(pair[1]) in only_seen}
    scripts = {_real(outer): compiler(_real(inner)) for outer, inner in sorted(pairs) if _real(outer) not in used}
    used |= _around(workspace, dict(list(scripts.items())[:_MOST_COMPILERS]))
    return replace(
        toolchain,
        used=[used[name] for name in sorted(used)],
        used_from=" and ".join(sources) or UNKNOWN,
        objects=_count_objects(log.text),
    )


def _count_objects(text: str) -> ObjectCounts | None:
    outcomes = re.findall(r"^object (\w+) ?(.*)", text, re.MULTILINE)
    kinds = Counter(kind for kind, _ in outcomes)
    reasons = Counter(sorted(reason for _, reason in outcomes if reason))
    counts = ObjectCounts(
        hit=kinds["hit"],
        missed=kinds["miss"],
        not_cacheable=kinds["uncached"],
        commonest_reason=reasons.most_common(1)[0][0] if reasons else None,
    )
    return counts if outcomes else None


def _read_log(text: str) -> Sightings:
    ran, named = (set(re.findall(rf"^{kind} (.+)", text, re.MULTILINE)) for kind in ("ran", "named"))
    return Sightings(ran, named, set(re.findall(r"^wraps (.+)\t(.+)", text, re.MULTILINE)))


def _real(name: str) -> str:
    name = _MIRROR.sub("", name)
    return posixpath.normpath(name) if name.startswith("/") else name


def _tidy(names: set[str]) -> list[str]:
    return sorted(set(map(_real, names)))[:_MOST_COMPILERS]


def _around(workspace: Workspace, scripts: dict[str, Compiler]) -> dict[str, Compiler]:
    """Scripts that were seen to call a compiler are hashed and never run: one may do much else, such as build."""
    digests = read_digests(workspace.capture(f"sha256sum {shlex.join(scripts)}").text) if scripts else {}
    return {
        name: replace(inner, name=name, via=[name, *inner.via], wrapper_sha256=digests.get(name))
        for name, inner in scripts.items()
    }


def _fingerprints(
    workspace: Workspace, toolchain: Toolchain, names: list[str], cache_key: str | None
) -> dict[str, Compiler]:
    """Of those that still exist. The survey's serve, unless the build could have changed them."""
    known: dict[str, Compiler] = {}
    for compiler in toolchain.compilers:
        route = [*compiler.via, compiler.path]
        if all(map(is_keyed, route)):
            aliases = [compiler.name] if " " in compiler.name else [compiler.name, route[0]]
            known |= {alias: replace(compiler, name=alias) for alias in aliases}
            if not compiler.wrapper_sha256 or compiler.family == "nvcc":
                known.setdefault(compiler.path, replace(compiler, name=compiler.path, via=[], wrapper_sha256=None))
    for name in dict.fromkeys(names):
        if name not in known:
            known |= {compiler.name: compiler for compiler in _fingerprint(workspace, name, cache_key).compilers}
    return known


def _fingerprint(workspace: Workspace, name: str, cache_key: str | None) -> Toolchain:
    def take() -> tuple[Toolchain, bool]:
        compilers = list(probe(workspace, offer([name])).compilers.values())
        # The build itself may have written a wrapper, anywhere.
        return Toolchain(compilers=compilers), bool(compilers) and not compilers[0].wrapper_sha256

    return remembered(cache_key, name, take)
