"""The gate `same-kernels` and `compare --kernel`, through the commands."""

import json

import pytest

from orchestrator.cli import main
from orchestrator.report.terminal import format_run
from orchestrator.results.runs import load_run
from tests.artifacts import oracles
from tests.needs import lacking, need

BUILD = "clang-19 -x hip --offload-arch=gfx90a -nogpulib -nogpuinc -O1 -c k.hip -o k.o && cc -c host.c"
ENTRY = {"name": "lib", "image": "host", "build": BUILD, "artifacts": ["k.o", "host.o"]}
HEAD = 'extern "C" int hipLaunchKernel(const void *, int, int, void **, unsigned long, void *);\n'
FILL = "__attribute__((global)) void fill(int *out) { *out = 1001; }\n"
OTHER = "__attribute__((global)) void other(int *out) { out[1] = 7; }\n"


@pytest.fixture
def library(project):
    need("clang-19", "ld.lld-19", "clang-offload-bundler-19", "cc")
    project.matrix({"entries": [ENTRY]})
    project.write({"k.hip": HEAD + FILL + OTHER, "host.c": "int answer = 1;"})
    project.commit()
    return project


def compare(project, capsys, *arguments):
    capsys.readouterr()
    code = main(["compare", *map(str, arguments), "--reports", str(project.path / "reports")])
    return code, capsys.readouterr().out


def test_a_run_passes_whatever_the_host_code_did_and_fails_on_one_constant(library, capsys, monkeypatch):
    first = library.run().record["id"]
    gate = ("--against", first, "--require", "same-kernels")
    assert library.run(*gate).exit_code == 0
    assert compare(library, capsys, first, "latest", "--allow", "same-kernels")[0] == 0

    library.write({"k.hip": HEAD + OTHER + FILL, "host.c": "int answer = 2;"})
    assert library.run(*gate).exit_code == 0
    code, text = compare(library, capsys, first, "latest", "--allow", "same-kernels")
    assert (code, text.splitlines()[-1]) == (0, "same-kernels: yes")
    assert compare(library, capsys, first, "latest", "--allow", "stamps-only")[0] == 1

    library.write({"k.hip": HEAD + OTHER + FILL.replace("1001", "1002")})
    failed = library.run(*gate)
    assert failed.exit_code == 1
    assert "fails --require same-kernels: the device code of k.o differs" in failed.entries["lib"]["notes"]
    assert "\n  fill(int*)  1      instructions" in format_run(load_run(failed.folder))
    assert "1 kernel changed" in (failed.folder / "summary.md").read_text()
    code, text = compare(library, capsys, first, "latest", "--allow", "same-kernels", "--json")
    (change,) = (change for artifact in json.loads(text)["artifacts"] for change in artifact["kernels"])
    assert (code, change["name"], change["new"]["max_threads"]) == (1, "fill(int*)", 1024)

    if not oracles.tool("llvm-objdump"):
        lacking("this machine has no llvm-objdump")
    lines = compare(library, capsys, first, "latest", "--kernel", "fill")[1].splitlines()
    assert [line for line in lines if "v_mov" in line and line[0] in "+-"] == [
        "-v_mov_b32_e32 v1, 0x3e9",
        "+v_mov_b32_e32 v1, 0x3ea",
    ]
    assert "no changed kernel matches other" in compare(library, capsys, first, "latest", "--kernel", "other")[1]
    monkeypatch.setenv("PATH", "")
    text = compare(library, capsys, f"{first}:lib", "latest", "--kernel", "re:^fi")[1]
    assert "as bytes, since llvm-objdump is not on PATH" in text
    assert "+ea030000" in text


def test_verify_can_allow_the_same_kernels(library, capsys):
    library.matrix(
        {"entries": [ENTRY | {"build": f'echo "long id = $(od -An -N4 -tu4 /dev/urandom);" >host.c; {BUILD}'}]}
    )
    matrix = ("--matrix", str(library.path / "matrix.yaml"))
    assert main(["verify", *matrix, "--allow", "same-kernels"]) == 0
    assert "verdict: different" in capsys.readouterr().out


def test_identical_files_without_device_code_do_not_pass(project, capsys):
    project.matrix({"entries": [ENTRY | {"build": "echo same >out", "artifacts": ["out"]}]})
    first = project.run().record["id"]
    outcome = project.run("--against", first, "--require", "same-kernels")
    assert (outcome.exit_code, "no kernel was found" in outcome.entries["lib"]["notes"][-1]) == (1, True)
    matrix = project.path / "matrix.yaml"
    for operands in ((first, "latest"), (matrix, matrix)):
        code, text = compare(project, capsys, *operands, "--allow", "same-kernels")
        assert (code, "same-kernels: no (" in text) == (1, True)


def test_between_runs_only_the_builds_own_times_are_stamps(project, capsys):
    need("cc")
    build = 'echo "const char *when = \\"$(sh when.sh)\\";" >when.c; cc -c when.c'
    project.matrix({"entries": [ENTRY | {"build": build, "artifacts": ["when.o"]}]})
    verdicts = []
    for when in ("date +'at %F %T'", "echo at 2024-01-01 00:00:00", "echo at 2024-01-01 00:00:09"):
        project.write({"when.sh": when})
        verdicts += [change["comparison"]["verdict"] for change in project.run().record["changes"]]
    assert verdicts == ["stamps-only", "different"]
