"""Rebuilding CUDA wheels with pip: samebuild beside ccache and sccache, with a fixed build folder and no container.

Every build starts from a fresh copy of the source, as in CI. It needs nvcc, ninja and ccache, and a Python with
scikit-build-core. sccache and the PyTorch extension are left out where they are not installed.
"""

import argparse
import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.measuring import cuda_home, header, row, timed

CORES = len(os.sched_getaffinity(0))
ARCHS = ("80", "90", "86", "89")
KERNEL = """\
#include <cub/cub.cuh>
#include "scale.h"
template <class T, int N> __global__ void sort_PART(T *data) {
    using Sort = cub::BlockRadixSort<T, 128, N>;
    __shared__ typename Sort::TempStorage room;
    T keys[N];
    for (int i = 0; i < N; i++) keys[i] = data[threadIdx.x * N + i] * SCALE;
    Sort(room).Sort(keys);
    for (int i = 0; i < N; i++) data[threadIdx.x * N + i] = keys[i] + 1;
}
int part_PART(float *data, float *sorted, int count) {
    size_t bytes = 0;
    sort_PART<float, 4><<<1, 128>>>(data);
    sort_PART<int, 8><<<1, 128>>>((int *)data);
    return cub::DeviceRadixSort::SortKeys(nullptr, bytes, data, sorted, count);
}
"""
PROJECT = '[project]\nname = "sample"\nversion = "1"\nreadme = "README.md"\n'
CMAKE = {
    "pyproject.toml": f'[build-system]\nrequires = []\nbuild-backend = "scikit_build_core.build"\n{PROJECT}',
    "CMakeLists.txt": """\
cmake_minimum_required(VERSION 3.20)
project(sample CXX CUDA)
file(GLOB parts src/*.cu)
add_library(kernels SHARED ${parts})
target_include_directories(kernels PRIVATE include)
add_library(sample SHARED src/api.cpp)
target_link_libraries(sample PRIVATE kernels)
install(TARGETS kernels sample DESTINATION sample)
""",
    "src/api.cpp": "int part_0(float *, float *, int);\nint sort(float *a, float *b) { return part_0(a, b, 9); }\n",
}
TORCH = {
    "pyproject.toml": f'[build-system]\nrequires = []\nbuild-backend = "setuptools.build_meta"\n{PROJECT}',
    "setup.py": """\
import glob, os, setuptools
from torch.utils.cpp_extension import BuildExtension, CUDAExtension
module = CUDAExtension("sample", sorted(glob.glob("src/*")), include_dirs=[os.path.abspath("include")])
setuptools.setup(ext_modules=[module], packages=[], cmdclass={"build_ext": BuildExtension})
""",
    "src/api.cpp": """\
#include <ATen/core/Tensor.h>
#include <torch/library.h>
int part_0(float *, float *, int);
void sort(at::Tensor a, at::Tensor b) { part_0(a.data_ptr<float>(), b.data_ptr<float>(), a.numel()); }
TORCH_LIBRARY(sample, library) { library.def("sort", sort); }
""",
}
PROJECTS = {"scikit-build-core": ("scikit_build_core", CMAKE), "PyTorch": ("torch", TORCH)}
EDITS = {
    "cold": lambda source: None,
    "README edited": lambda source: (source / "README.md").write_text("Sorts faster.\n"),
    "one kernel edited": lambda source: (source / "src/part_0.cu").write_text(kernel(0).replace("+ 1;", "+ 2;")),
    "unused header added": lambda source: (source / "include/unused.h").write_text("#pragma once\n"),
}


def kernel(number):
    return KERNEL.replace("PART", str(number))


class Contenders:
    """Each has a cache of its own, which starts empty."""

    def __init__(self, scratch, files, python, archs):
        self.scratch, self.source = scratch, scratch / "source"
        self.pip = f"{python} -m pip wheel -q --no-build-isolation --no-deps --no-index -w dist ."
        self.env = {"CUDAARCHS": ";".join(f"{arch}-real" for arch in archs)}
        self.env["TORCH_CUDA_ARCH_LIST"] = ";".join(".".join(arch) for arch in archs)
        self.env["CUDA_HOME"] = cuda_home()
        entry = {"name": "wheel", "image": "host", "vendor": "nvidia", "build": self.pip, "artifacts": "dist/*.whl"}
        matrix = {"entries": [entry | {"env": self.env | {"PATH": os.environ["PATH"]}}]}
        for name, text in {**files, "matrix.yaml": json.dumps(matrix)}.items():
            (self.source / name).parent.mkdir(parents=True, exist_ok=True)
            (self.source / name).write_text(text)

    def script(self, tool):
        work, compiler = self.scratch / "work", self.scratch / tool / "c++"
        compiler.parent.mkdir(exist_ok=True)
        compiler.write_text(f'#!/bin/sh\nexec {tool} {shutil.which("c++")} "$@"\n')
        compiler.chmod(0o755)
        env = {f"CMAKE_{language}_COMPILER_LAUNCHER": tool for language in ("CXX", "CUDA")}
        if (self.source / "setup.py").exists():
            env = {"CXX": str(compiler), "PYTORCH_NVCC": f"{tool} {shutil.which('nvcc')}"}
        env |= {f"{tool.upper()}_DIR": str(compiler.parent / "cache"), "SKBUILD_BUILD_DIR": str(work / "build")}
        env["SCCACHE_SERVER_UDS"] = str(self.scratch / "socket")
        steps = f"rm -rf {work}; cp -a {self.source} {work}; cd {work}; {self.pip}"
        try:
            return timed(["sh", "-ec", steps], self.scratch, **self.env, **env)
        finally:
            if tool == "sccache":
                subprocess.run([tool, "--stop-server"], env=os.environ | env, capture_output=True)

    def samebuild(self, *options):
        command = [sys.executable, "-m", "orchestrator", "run", "--reports", str(self.scratch / "reports"), *options]
        return timed(command, self.source, SAMEBUILD_CACHE_DIR=str(self.scratch / "cache"))

    def md5(self):
        wheel = max((self.scratch / "reports").glob("2*/**/*.whl"))
        return hashlib.md5(wheel.read_bytes(), usedforsecurity=False).hexdigest()


def measure(title, files, python, *, archs, cases, tools):
    """Every edit stays, so the last wheel is made of objects from all the builds before it."""
    with tempfile.TemporaryDirectory() as scratch:
        contenders, cold = Contenders(Path(scratch), files, python, archs), None
        for case in cases:
            EDITS[case](contenders.source)
            others = {tool: contenders.script(tool).seconds for tool in tools}
            ours = contenders.samebuild().seconds
            cold = cold or ours
            times = [f"{others[tool]:.1f} s" if tool in others else "" for tool in ("ccache", "sccache")]
            ratios = [f"{others['ccache'] / ours:.2f}x", f"{cold / ours:.1f}x"]
            row(title, len(archs), case, *times, f"{ours:.1f} s", *ratios)
        cached = contenders.md5()
        contenders.samebuild("--no-cache")
        if contenders.md5() != cached:
            sys.exit(f"{title}: the cached wheel is {cached}, and that of --no-cache {contenders.md5()}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--python", default=sys.executable, help="the Python that builds the wheels")
    parser.add_argument("--parts", type=int, default=min(CORES, 8), help="the number of CUDA files")
    parser.add_argument("--only", choices=PROJECTS)
    parser.add_argument("--archs", type=int, choices=(2, 4), help="default: 2, and also 4 with eight cores or more")
    arguments = parser.parse_args()
    tools = ["ccache", *["sccache"] * bool(shutil.which("sccache"))]
    shared = {"README.md": "Sorts.\n", "include/scale.h": "#define SCALE 2\n"}
    shared |= {f"src/part_{number}.cu": kernel(number) for number in range(arguments.parts)}
    header("Wheel", "Archs", "Case", "ccache", "sccache", "samebuild", "Against ccache", "Against cold")
    for title, (module, files) in PROJECTS.items():
        finds = f"import importlib.util as util; assert util.find_spec({module!r})"
        if arguments.only not in (None, title):
            continue
        if subprocess.run([arguments.python, "-c", finds], capture_output=True).returncode:
            row(title, "", f"not run: {arguments.python} lacks {module}", *[""] * 5)
            continue
        if arguments.archs != 4:
            measure(title, shared | files, arguments.python, archs=ARCHS[:2], cases=EDITS, tools=tools)
        if arguments.archs == 4 or (CORES >= 8 and not arguments.archs):
            cases = ["cold", "one kernel edited"]
            measure(title, shared | files, arguments.python, archs=ARCHS, cases=cases, tools=["ccache"])
    print("\nEach wheel has the md5 of a build with --no-cache.")


if __name__ == "__main__":
    main()
