"""What the vendors' own tools say about kernels, to hold ours against.

The tests use it on small builds. For any other library, run it with cuobjdump, nvdisasm and LLVM on PATH:

    python -m tests.artifacts.oracles LIBRARY       # resources
    python -m tests.artifacts.oracles OLD NEW       # which kernels' instructions changed
"""

import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections import defaultdict
from pathlib import Path

from orchestrator.artifacts.compare import compare_files
from orchestrator.artifacts.demangle import demangle
from orchestrator.artifacts.formats.device import images_of
from orchestrator.artifacts.formats.reading import Budget, map_file
from orchestrator.artifacts.inspection import inspect_file
from orchestrator.artifacts.kernels.names import plain_name

WHEEL_PROGRAMS = sorted(Path(sysconfig.get_path("purelib")).glob("nvidia/*/bin"))
AMD_ADDRESS = r"(s_getpc_b64.*\n(?:.*\n){0,3}?)s_add(?:_co)?_u32.*\n((?:.*\n){0,2}?)s_add(?:c|_co_ci)_u32.*"
AMD_KEYS = ("vgpr_count", "private_segment_fixed_size", "group_segment_fixed_size", "max_flat_workgroup_size")


def tool(name):
    found = shutil.which(f"{name}-19") or shutil.which(name)
    return found or next((str(folder / name) for folder in WHEEL_PROGRAMS if (folder / name).exists()), None)


def output(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def code_objects(path):
    """Each as its arch and a temporary file."""
    data = map_file(path)
    for image in images_of(data, Budget(len(data))):
        if image.arch.startswith("gfx"):
            with tempfile.NamedTemporaryFile() as file:
                file.write(image.read())
                file.flush()
                yield image.arch, file.name


def has_cubins(path):
    data = map_file(path)
    return any(image.arch.startswith("sm_") for image in images_of(data, Budget(len(data))))


def cubin_dumps(path, option):
    parts = (
        re.split(r"^arch = (sm_\w+)$", output(tool("cuobjdump"), option, path), flags=re.M) if has_cubins(path) else []
    )
    return zip(parts[1::2], parts[2::2], strict=True)


def their_resources(path):
    """(arch, mangled name, registers, stack, shared memory, and for AMD the thread limit and spills)."""
    found = set()
    for arch, dump in cubin_dumps(path, "-res-usage"):
        # Only a kernel has a bank of parameters.
        rows = re.findall(r"Function (\S+):\n +REG:(\d+) STACK:(\w+) SHARED:(\d+) .*CONSTANT\[0\]", dump)
        found |= {(arch, name, *(int(each) if each.isdigit() else None for each in figures)) for name, *figures in rows}
    for arch, file in code_objects(path):
        for block in re.split(r"^  - (?=\.)", output(tool("llvm-readelf"), "--notes", file), flags=re.M)[1:]:
            facts = dict(re.findall(r"^(?:    )?\.(\w+): +(\S+)$", block, re.M))
            registers, stack, *rest = (int(facts[key]) for key in AMD_KEYS)
            stack = None if facts.get("uses_dynamic_stack") == "true" else stack
            spills = int(facts["vgpr_spill_count"]) + int(facts["sgpr_spill_count"])
            found.add((arch, facts["name"].strip("'"), registers, stack, *rest, spills))
    return found


def our_resources(path):
    (binary,) = inspect_file(path).binaries
    return {
        (arch, each.mangled, each.registers, each.stack_bytes, each.shared_bytes)
        + ((each.max_threads, each.spills) if arch.startswith("gfx") else ())
        for arch, kernels in binary.kernels.items()
        for each in kernels
        if not arch.startswith("compute_")
    }


def disassembly(path):
    """By arch and name, without what only says where data and other functions lie."""
    found = defaultdict(set)
    for arch, dump in cubin_dumps(path, "-sass"):
        for block in dump.split("Function : ")[1:]:
            # The second word of an instruction holds its scheduling, which the text leaves out.
            lines = re.findall(r"/\*[0-9a-f]{4,}\*/ +(.*?) */\* 0x\w+ \*/\n(?: +/\* (0x\w+) \*/\n)?", block)
            found[arch, block.split()[0]].add(re.sub(r"c\[0x4\]\[0x\w+\]| ", "", repr(lines)))
    for arch, file in code_objects(path):
        parts = re.split(r"^\w+ <(\S+)>:$", output(tool("llvm-objdump"), "-d", file), flags=re.M)
        for name, block in zip(parts[1::2], parts[2::2], strict=True):
            code = "\n".join(re.findall(r"^\s+(\S.*?)\s*//", block, re.M))
            code = re.sub(AMD_ADDRESS, r"\1\2", code)
            found[arch, name].add(re.sub(r"(\n(s_nop 0|s_code_end))+$", "", code))
    return {(arch, demangle(plain_name(name.encode()))): code for (arch, name), code in found.items()}


def changed_instructions(old, new):
    """Theirs and ours, as sets of arch and name, and how many functions both sides have."""
    before, after = disassembly(old), disassembly(new)
    both = before.keys() & after.keys()
    changes = compare_files(old, new, path="").kernels
    ours = {(each.arch, each.name) for each in changes if "instructions" in each.what and "compute" not in each.arch}
    return {key for key in both if before[key] != after[key]}, ours, len(both)


if __name__ == "__main__":
    paths = list(map(Path, sys.argv[1:]))
    if len(paths) == 1:
        theirs, ours = their_resources(*paths), our_resources(*paths)
        print(f"{paths[0].name}: {len(theirs)} kernels")
    else:
        theirs, ours, count = changed_instructions(*paths)
        print(f"{paths[1].name}: {len(theirs)} of {count} functions changed")
    for label, rest in (("theirs", theirs - ours), ("ours", ours - theirs)):
        print(f"  only {label}: {len(rest)}", *sorted(map(str, rest))[:3], sep="\n    ")
    sys.exit(theirs != ours)
