"""Fingerprint an entry's toolchain before its build, and fail early if it cannot do the job."""

import shlex

from orchestrator.devices.vendor import Vendor
from orchestrator.errors import UnavailableError
from orchestrator.matrix.entry import Entry
from orchestrator.results.toolchain import Toolchain
from orchestrator.toolchains import fitness
from orchestrator.toolchains.fingerprint import first_version, offer, probe
from orchestrator.toolchains.probe_cache import is_keyed, remembered
from orchestrator.toolchains.workspace import Workspace

COMPILER_VARIABLES = ("CC", "CXX", "CUDACXX", "CUDAHOSTCXX", "HIPCXX", "NVCC", "PYTORCH_NVCC")
# Each pair is a compiler and what to try in its absence.
_USUAL = (
    ("cc", "gcc"),
    ("c++", "g++"),
    ("clang++", "clang"),
    ("nvcc", '"${CUDA_HOME:-${CUDA_PATH:-/usr/local/cuda}}/bin/nvcc"'),
    ("hipcc", '"${ROCM_PATH:-/opt/rocm}/bin/hipcc"'),
)
_TOOLS = {
    "linker": "ld --version",
    "libc": "getconf GNU_LIBC_VERSION 2>/dev/null || { echo musl; ldd 2>&1 | grep ^Version; }",
    "cmake": "cmake --version",
    "python": "python3 -V 2>/dev/null || python -V",
    "ccache": "for name in awk stat sha256sum; do command -v $name >/dev/null || exit; done; ccache --version",
}


def survey(workspace: Workspace, entry: Entry, vendor: Vendor, *, cache_key: str | None) -> Toolchain:
    """The entry's compilers and tools. With a `cache_key` that was seen before, the container is not asked.

    Raises UnavailableError if one of `entry.compilers` is missing, and UnsupportedError if a compiler refuses the
    entry's arch, flags or version range, or its own host compiler.
    """
    lines = _questions(entry, vendor)

    def take() -> tuple[Toolchain, bool]:
        findings = probe(workspace, lines)
        search_path = findings.tools.pop("PATH", "")
        chosen = [findings.tools.pop(name, "") for name in ("CUDACXX", "HIPCXX")]
        if missing := [wanted.name for wanted in entry.compilers if wanted.name not in findings.compilers]:
            raise UnavailableError(
                f"{entry.image_name} has no {', '.join(missing)} (PATH is {search_path}); "
                "install it in `setup`, or put its folder on PATH in `activate`"
            )
        fitness.check(workspace, entry, vendor, findings.compilers, chosen)
        tools = {name: version for name, said in findings.tools.items() if (version := _tool_version(name, said))}
        # A program that the source lacks today may be there in the next commit.
        variables = [value for name in COMPILER_VARIABLES if "/" in (value := entry.env.get(name, ""))]
        keep = all(map(is_keyed, [*search_path.split(":"), *variables]))
        return Toolchain(compilers=list(findings.compilers.values()), tools=tools), keep

    return remembered(cache_key, [lines, fitness.demands(entry, vendor)], take)


def _questions(entry: Entry, vendor: Vendor) -> str:
    tools = {**_TOOLS, "sdk": vendor.sdk_version}
    return "\n".join(
        [
            offer([*(wanted.name for wanted in entry.compilers), *vendor.compilers]),
            *(f'offered "${{{name}-}}"' for name in COMPILER_VARIABLES),
            *(f"if command -v {one} >/dev/null; then offered {one}; else offered {other}; fi" for one, other in _USUAL),
            *(f"tool {name} {shlex.quote(command)}" for name, command in tools.items() if command),
            *(f"printf '@@ tool {name}\\n%s\\n' \"${{{name}-}}\"" for name in ("PATH", "CUDACXX", "HIPCXX")),
        ]
    )


def _tool_version(name: str, said: str) -> str | None:
    line = said.partition("\n")[0].strip()
    if name == "sdk":
        return line[:200]
    version = first_version(said if name == "libc" else line)
    if not version or "not found" in line:
        return None
    return {"linker": line, "libc": f"{line.partition(' ')[0]} {version}"}.get(name, version)
