"""`samebuild compare` on two releases of bitsandbytes, beside `cuobjdump -sass` and `diff`.

Run it as `python benchmarks/kernels.py`. Once, it gets the wheels with pip and NVIDIA's tools with micromamba.
With `--beside COMMIT`, that commit of samebuild is timed on the wheels too.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from compare import Cost, measure

from orchestrator.folders import cache_folder

VERSIONS = ("0.48.1", "0.48.2")
LIBRARY = "bitsandbytes/libbitsandbytes_cuda128.so"
# Those on PyPI no longer disassemble sm_70, which the library has.
TOOLS = ("cuda-cuobjdump=12.8", "cuda-nvdisasm=12.8")
DISASSEMBLY_DIFF = 'cuobjdump -sass "$1" >old.sass && cuobjdump -sass "$2" >new.sass && diff old.sass new.sass'
REPEATS = 3


def install(folder: Path) -> list[Path]:
    pip = [sys.executable, "-m", "pip", "--quiet"]
    if not (folder / "tools").exists():
        create = ["micromamba", "create", "--quiet", "--yes", "--channel", "conda-forge"]
        subprocess.run([*create, "--prefix", folder / "tools", *TOOLS], check=True)
    for version in VERSIONS:
        if not list(folder.glob(f"*-{version}-*.whl")):
            wanted = ["--no-deps", "--platform", "manylinux_2_24_x86_64", f"bitsandbytes=={version}"]
            subprocess.run([*pip, "download", "--dest", folder, *wanted], check=True)
    return [next(folder.glob(f"*-{version}-*.whl")) for version in VERSIONS]


def samebuild(checkout: Path, arguments: list[str | Path], output: Path, repeats: int = REPEATS) -> Cost:
    os.environ["PYTHONPATH"] = str(checkout)
    return min(measure([sys.executable, "-m", "orchestrator", "compare", *arguments], output) for _ in range(repeats))


def row(pair: str, tool: str, cost: Cost, ours: Cost, output: Path) -> None:
    ratios = f"{cost.seconds / ours.seconds:.1f}x ({cost.cpu_seconds / ours.cpu_seconds:.1f}x CPU)"
    lines = output.read_bytes().count(b"\n")
    print(f"| {pair} | {tool} | {cost} | {lines:,} | {ratios if cost is not ours else ''} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--beside", metavar="COMMIT", help="also time this commit of samebuild on the wheels")
    commit = parser.parse_args().beside
    checkout, folder = Path(__file__).resolve().parents[1], cache_folder() / "benchmarks/kernels"
    wheels = install(folder)
    os.environ["PATH"] = f"{folder}/tools/bin:{os.environ['PATH']}"
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        output = Path("output")
        # samebuild gets to keep its bytecode, as an installed program does.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = str(Path(scratch, "bytecode"))
        libraries = []
        for version, wheel in zip(VERSIONS, wheels, strict=True):
            with zipfile.ZipFile(wheel) as archive:
                libraries.append(archive.extract(LIBRARY, version))
        samebuild(checkout, ["--json", *libraries], output, 1)
        changes = json.loads(output.read_text())["artifacts"][0]["kernels"]
        print(f"{len({change['name'] for change in changes})} kernels changed in {LIBRARY}\n")
        print("| Pair | Tool | Time and memory | Lines | Ratio |\n| --- | --- | --- | --- | --- |")
        ours = samebuild(checkout, [*libraries], output)
        row("CUDA 12.8 library", "samebuild", ours, ours, output)
        theirs = measure(["sh", "-c", DISASSEMBLY_DIFF, "sh", *libraries], output)
        row("CUDA 12.8 library", "`cuobjdump -sass` and `diff`", theirs, ours, output)
        ours = samebuild(checkout, [*wheels], output)
        row("Wheels", "samebuild", ours, ours, output)
        if commit:
            earlier = Path(scratch, "earlier")
            earlier.mkdir()
            source = subprocess.check_output(["git", "-C", checkout, "archive", commit, "orchestrator"])
            subprocess.run(["tar", "-xC", earlier], input=source, check=True)
            row("Wheels", f"samebuild {commit}", samebuild(earlier, [*wheels], output, 2), ours, output)


if __name__ == "__main__":
    main()
