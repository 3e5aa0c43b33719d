"""A matrix of four entries on Docker: cold, after an edit to a source file, and after one to the README.

The serial runner is one `docker run` after another. The expert's script is `xargs -P` with a ccache volume.
All three run the same commands in the same image. It needs root, for its private daemon, and the docker command.
By default it builds two generated libraries. `--project` takes any CMake library that has tests.
"""

import argparse
import json
import os
import shlex
import shutil
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from benchmarks.measuring import SAMEBUILD, cuda_home, header, median, row, timed
from benchmarks.sample_library import write_library
from tests.support.daemons import PrivateDocker

PARTS = 16
CORES = len(os.sched_getaffinity(0))
CASES = ("cold", "one file changed", "the README changed")


@dataclass(frozen=True)
class Project:
    name: str
    folder: Path
    edited_file: str
    image: str
    variants: str
    cmake_options: str

    @property
    def steps(self):
        return {
            "build": f"cmake -S . -B build {self.cmake_options} && cmake --build build -j $MATRIX_JOBS",
            "install": "cmake --install build --prefix $MATRIX_PREFIX",
            "test": "ctest --test-dir build --output-junit $MATRIX_RESULTS/ctest.xml",
        }


def docker_runs(project, *, at_once, ccache):
    script = " && ".join(["cp -r /source /src", "cd /src", *project.steps.values(), "md5sum /prefix/lib/*.so"])
    options = f"-e VARIANT=$0 -e MATRIX_JOBS={CORES // at_once} -e MATRIX_PREFIX=/prefix -e MATRIX_RESULTS=/tmp"
    if ccache:
        options += f" -v {ccache}:/ccache -e CCACHE_DIR=/ccache"
        options += "".join(f" -e CMAKE_{language}_COMPILER_LAUNCHER=ccache" for language in ("C", "CXX", "CUDA"))
    run = f"docker run --rm -v $PWD:/source:ro {options} {project.image} sh -c {shlex.quote(script)}"
    return ["sh", "-c", f"echo {project.variants} | xargs -n1 -P{at_once} sh -c {shlex.quote(run)}"]


def cuda_image(daemon, scratch):
    """The base image, with this machine's CUDA toolkit."""
    (scratch / "Dockerfile").write_text(
        f"FROM {daemon.image}\nCOPY . /usr/local/cuda\nENV PATH=/usr/local/cuda/bin:$PATH\n"
    )
    daemon.client.images.build(path=cuda_home(), dockerfile=str(scratch / "Dockerfile"), tag="sample-cuda")
    return "sample-cuda"


def generated_projects(daemon, scratch):
    options = "-DCMAKE_BUILD_TYPE=Release -DCMAKE_CUDA_ARCHITECTURES=90 -DVARIANT=$VARIANT"
    for language in ["C++", *["CUDA"] * bool(shutil.which("nvcc"))]:
        image = cuda_image(daemon, scratch) if language == "CUDA" else daemon.image
        edited_file = write_library(scratch / language, language, parts=PARTS)
        yield Project(language, scratch / language, edited_file, image, "1 2 3 4", options)


def given_project(daemon, scratch, arguments):
    folder = shutil.copytree(arguments.project, scratch / "project", symlinks=True)
    options = "-DCMAKE_BUILD_TYPE=$VARIANT -DBUILD_SHARED_LIBS=ON -DCMAKE_INSTALL_PREFIX=$MATRIX_PREFIX"
    options += f" -DCMAKE_INSTALL_LIBDIR=lib {arguments.cmake}"
    variants = "Release Debug RelWithDebInfo MinSizeRel"
    return Project(arguments.project.name, folder, arguments.edit, daemon.image, variants, options)


def one_round(project, daemon, scratch):
    """Yields contender, case and timing. Each contender starts with an empty cache."""
    env = {"DOCKER_HOST": daemon.host, "SAMEBUILD_CACHE_DIR": str(scratch / "cache")}
    # It keeps nothing, so every case costs it the same.
    yield "serial", "cold", timed(docker_runs(project, at_once=1, ccache=None), project.folder, **env)
    commands = {
        "expert": docker_runs(project, at_once=min(CORES, 4), ccache=scratch.name),
        "samebuild": [SAMEBUILD, "run", "--reports", str(scratch / "reports")],
    }
    for case in CASES:
        if case == "one file changed":
            with (project.folder / project.edited_file).open("a") as file:
                file.write(f"\nint {scratch.name} = 1;\n")
        if case == "the README changed":
            with (project.folder / "README.md").open("a") as file:
                file.write(f"{scratch.name}\n")
        for name, command in commands.items():
            yield name, case, timed(command, project.folder, **env)


def measure(project, daemon, rounds):
    entry = {"image": project.image, "axes": {"variant": project.variants.split()}, **project.steps}
    entry |= {"env": {"VARIANT": "${{ variant }}"}, "artifacts": "$MATRIX_PREFIX/lib/*.so"}
    (project.folder / "matrix.yaml").write_text(json.dumps({"entries": [entry]}))
    with (project.folder / "README.md").open("a") as file:
        file.write("A file that the build does not read.\n")
    timings = defaultdict(list)
    for _ in range(rounds):
        with tempfile.TemporaryDirectory(prefix="round") as scratch:
            for name, case, timing in one_round(project, daemon, Path(scratch)):
                timings[name, case].append(timing)
    serial = median(timings["serial", "cold"])
    for case in CASES:
        expert, ours = median(timings["expert", case]), median(timings["samebuild", case])
        times = (f"{each.seconds:.1f} s" for each in (serial, expert, ours))
        ratios = (f"{each.seconds / ours.seconds:.2f}x" for each in (serial, expert))
        row(project.name, case, *times, *ratios, f"{ours.busy:.0%}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--project", type=Path, help="a CMake library, to build in CMake's four build types")
    parser.add_argument("--edit", help="its C or C++ file to change")
    parser.add_argument("--cmake", default="", help="more options for it")
    arguments = parser.parse_args()
    if bool(arguments.project) != bool(arguments.edit):
        parser.error("--project and --edit go together")
    header("Project", "Case", "Serial", "Expert", "samebuild", "Against serial", "Against expert", "Cores busy")
    with PrivateDocker() as daemon, tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        given = [given_project(daemon, scratch, arguments)] if arguments.project else []
        for project in given or generated_projects(daemon, scratch):
            measure(project, daemon, arguments.rounds)


if __name__ == "__main__":
    main()
