"""Ask the compilers themselves whether they take what an entry needs.

Only a clear refusal fails an entry. When a question cannot be put, the build is left to find out.
"""

import operator
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence

from orchestrator.devices.vendor import Vendor, fill
from orchestrator.errors import UnsupportedError
from orchestrator.matrix.entry import Entry, Requirement
from orchestrator.results.toolchain import Compiler
from orchestrator.toolchains.fingerprint import NVCC
from orchestrator.toolchains.workspace import HOME, Captured, Workspace

_COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "": operator.eq,
    "!=": operator.ne,
}
_COMPLAINT = re.compile(r"\b(warning|error|fatal|ignor(ed|ing)|unrecognized|unknown|unsupported)\b", re.IGNORECASE)
_UNKNOWN_OPTION = re.compile(r"(unknown|unrecognized) (command.line )?(option|argument)", re.IGNORECASE)
_CHOOSES_HOST = re.compile(r"ccbin|compiler-bindir|HOST_COMPILER|CUDAHOSTCXX|allow-unsupported", re.IGNORECASE)
_CLANG_LANGUAGES = {".cu": "cuda", ".hip": "hip"}
_LINKER_FLAGS = ("-Wl,", "-Xlinker", "-l", "-L", "-fuse-ld", "-static", "-shared", "-rdynamic", "-pie", "-no-pie")
_PROBE_WARNING = "samebuild_probe"


def demands(entry: Entry, vendor: Vendor) -> list[object]:
    """All that `check` reads of the entry and the vendor, for a cache key."""
    wanted = [(one.name, one.version, one.flags) for one in entry.compilers]
    spelling = [vendor.compilers, vendor.arch_flag, vendor.arch_pattern, vendor.source_suffix, vendor.language_flags]
    return [wanted, entry.arch, _chooses_host(entry), spelling]


def check(
    workspace: Workspace, entry: Entry, vendor: Vendor, compilers: Mapping[str, Compiler], chosen: Sequence[str]
) -> None:
    """Raise UnsupportedError with every refusal. `chosen` has the device compilers that variables name."""
    refusals: list[str] = []
    for wanted in entry.compilers:
        refusals += _version_refusals(wanted, compilers[wanted.name])
        refusals += _flag_refusals(workspace, wanted, compilers[wanted.name], vendor)
    judges = _device_compilers(entry, vendor, compilers, chosen)
    refusals += _arch_refusals(workspace, entry.arch, vendor, judges)
    if not refusals and not _chooses_host(entry) and all(judge.family == NVCC for judge in judges):
        refusals += [refusal for judge in judges for refusal in _host_refusals(workspace, judge)]
    if refusals:
        raise UnsupportedError("\n".join(refusals))


def in_range(version: str, comparisons: str) -> bool:
    """Only as many parts count as a comparison has, so 17.0.6 is `== 17` and `<= 17`, and not `> 17`."""
    have = [int(part) for part in re.findall(r"\d+", version)]
    for sign, bound in re.findall(r"([<>=!]*)\s*([\d.]+)", comparisons):
        limit = [int(part) for part in bound.split(".")]
        if not _COMPARISONS[sign]((have + [0] * len(limit))[: len(limit)], limit):
            return False
    return True


def _chooses_host(entry: Entry) -> bool:
    return bool(_CHOOSES_HOST.search(entry.build + entry.install))


def _title(compiler: Compiler) -> str:
    return f"{compiler.name} ({' '.join(filter(None, [compiler.family, compiler.version, 'at', compiler.path]))})"


def _ask(workspace: Workspace, compiler: Compiler, arguments: str, suffix: str = "", text: str = "") -> Captured:
    """Run a compiler, on a source file if there is a suffix. `arguments` is shell text."""
    name, folder = shlex.quote(compiler.name), f"{HOME}/ask"
    files = f"{folder}/{shlex.quote('probe' + suffix)}"
    return workspace.capture(
        f"mkdir -p {folder}; printf '%s\\n' {shlex.quote(text)} >{files}\n"
        f'name={name}; set -f; if [ -f "$name" ]; then set -- "$name"; else set -- $name; fi\n'
        f'LC_ALL=C "$@" {arguments} {f"{files} -o {folder}/output" if suffix else ""}\n'
        f"status=$?; rm -rf {folder}; exit $status"
    )


def _complaints(answer: Captured) -> list[str]:
    lines = (line.strip() for line in answer.text.splitlines() if not line.startswith(("#$", ' "')))
    return [line for line in lines if _COMPLAINT.search(line) and _PROBE_WARNING not in line]


def _version_refusals(wanted: Requirement, compiler: Compiler) -> Iterator[str]:
    if wanted.version and not compiler.version:
        yield f"{_title(compiler)} does not tell its version, so `{wanted.version}` cannot be checked"
    elif wanted.version and compiler.version and not in_range(compiler.version, wanted.version):
        yield f"{_title(compiler)} is not {wanted.version}; use another image, or put the right one first on PATH"


def _flag_refusals(workspace: Workspace, wanted: Requirement, compiler: Compiler, vendor: Vendor) -> Iterator[str]:
    flags = [word for flag in wanted.flags for word in flag.split()]
    if not flags:
        return
    link = any(flag.startswith(_LINKER_FLAGS) for flag in flags)
    mode = "" if link else "-c"
    text = "int main(void) { return 0; }"
    # gcc mentions an unknown -Wno-... only beside another warning.
    if any(flag.startswith("-Wno-") for flag in flags) and not any("error" in flag for flag in flags):
        text = f"#warning {_PROBE_WARNING}\n{text}"
    suffixes = [".cu"] if compiler.family == NVCC else [".cpp", ".c", vendor.source_suffix]
    if wanted.name in vendor.compilers:
        suffixes.insert(0, vendor.source_suffix)
    reasons = []
    for suffix in dict.fromkeys(suffixes):
        language = shlex.join(vendor.language_flags) if suffix == vendor.source_suffix else ""
        answer = _ask(workspace, compiler, f"{language} {shlex.join(flags)} {mode}", suffix, text)
        said = [line for line in _complaints(answer) if not re.fullmatch(r"\d+ warnings? generated.*", line)]
        if said and not answer.exit_code:
            anyway = _complaints(_ask(workspace, compiler, f"{language} {mode}", suffix, text))
            said = [line for line in said if line not in anyway]
        if not said and not answer.exit_code:
            return
        reasons.append(said[0] if said else f"it exits with {answer.exit_code}")
    yield f"{_title(compiler)} does not take {' '.join(flags)}: {reasons[0]}"


def _device_compilers(
    entry: Entry, vendor: Vendor, compilers: Mapping[str, Compiler], chosen: Sequence[str]
) -> list[Compiler]:
    """Those of which the build will use one for device code."""
    if not vendor.arch_flag:
        return []
    own = [compilers[name] for name in vendor.compilers if name in compilers]
    families = {compiler.family for compiler in own} - {None, "gcc"}
    if vendor.source_suffix in _CLANG_LANGUAGES and not vendor.language_flags:
        families |= {"clang", NVCC} if vendor.source_suffix == ".cu" else {"clang"}

    def able(names: Sequence[str]) -> list[Compiler]:
        return [compilers[name] for name in names if name in compilers and compilers[name].family in families]

    if by_variable := able(chosen):
        return by_variable
    required = able([wanted.name for wanted in entry.compilers])
    return required + [one for one in own if one.family not in {compiler.family for compiler in required}]


def _arch_refusals(workspace: Workspace, arch: str | None, vendor: Vendor, judges: list[Compiler]) -> list[str]:
    """Empty unless every one of the compilers refuses."""
    if not arch or not vendor.accepts_arch(arch):
        return []
    refusals = []
    for judge in judges:
        flags = [*vendor.language_flags, *(fill(vendor.arch_flag, {"arch": arch}) or "").split(), "-c"]
        if judge.family == NVCC:
            flags.append("--dryrun")
        elif judge.family == "clang" and judge.name not in vendor.compilers:
            language = _CLANG_LANGUAGES.get(vendor.source_suffix, "hip")
            flags = ["-x", language, f"--offload-arch={arch}", "-nogpulib", "-nogpuinc", "-fsyntax-only"]
        answer = _ask(workspace, judge, shlex.join(flags), vendor.source_suffix)
        names = (arch, arch.replace("sm_", "compute_"))
        said = [line for line in _complaints(answer) if any(name in line for name in names)]
        if not answer.exit_code:  # a warning may say that the arch is ignored, or merely that it is old
            said = [line for line in said if re.search("ignor|unused|not a recognized", line)]
        if not said or _UNKNOWN_OPTION.search(said[0]):
            return []
        known = _archs(workspace, judge, vendor)
        offer = f"It has {', '.join(known)}. " if known else ""
        refusals.append(f"{_title(judge)} cannot build for {arch}: {said[0]}\n{offer}Change `arch` or the image.")
    return refusals


def _archs(workspace: Workspace, compiler: Compiler, vendor: Vendor) -> list[str]:
    lists = [f"--target={target} -nogpulib --print-supported-cpus" for target in ("amdgcn", "nvptx64")]
    questions = ["--list-gpu-code"] if compiler.family == NVCC else lists
    answers = [_ask(workspace, compiler, question) for question in questions]
    words = [line.strip() for answer in answers if not answer.exit_code for line in answer.text.splitlines()]
    archs = {word for word in words if re.fullmatch(r"\w*\d\w*", word) and vendor.accepts_arch(word)}
    return sorted(archs, key=lambda arch: (len(re.sub(r"(?<=_\d\d)\D$|(?<=_\d\d\d)\D$", "", arch)), arch))


def _host_refusals(workspace: Workspace, nvcc: Compiler) -> Iterator[str]:
    answer = _ask(workspace, nvcc, '${CUDAHOSTCXX:+-ccbin "$CUDAHOSTCXX"} -E', ".cu")
    said = [line for line in _complaints(answer) if re.search("unsupported .*version|host compiler", line)]
    if answer.exit_code and said:
        yield (
            f"{_title(nvcc)} refuses its host compiler: {said[0].partition('#error')[2].strip(' -') or said[0]}\n"
            "Name another in `env`: as CUDAHOSTCXX for CMake, or else as NVCC_APPEND_FLAGS: -ccbin PROGRAM."
        )
