import pytest

from orchestrator.artifacts.targets import code_runs_on, read_targets
from tests.artifacts.pairs import CUDA_LIBRARY, GCC, HIP, NVCC, tarred, wheel


@pytest.mark.parametrize(
    ("code", "runs", "does_not", "unknown"),
    [
        ("sm_80", "sm_80 sm_86 SM_89", "sm_75 sm_90 sm_120 gfx90a", "mp_22 native"),
        ("sm_86", "sm_89", "sm_80", ""),
        ("sm_90", "sm_90a", "sm_100", ""),
        ("sm_90a", "sm_90", "sm_100 sm_89", ""),
        ("sm_100a", "sm_100", "sm_103", ""),
        ("sm_100f", "sm_100 sm_103a", "sm_110 sm_120", ""),
        ("compute_80", "sm_80 sm_90 sm_120", "sm_75", ""),
        ("compute_90a", "sm_90", "sm_100", ""),
        ("compute_120f", "sm_121", "sm_103", ""),
        ("gfx90a", "gfx90a:xnack+", "gfx908 gfx936 sm_80", "xcore1000"),
        ("gfx90a:xnack+", "gfx90a gfx90a:sramecc-:xnack+", "gfx90a:xnack-", ""),
        ("gfx9-generic", "gfx906", "gfx1030", "gfx936"),
        ("gfx10-3-generic", "gfx1036", "gfx906", ""),
        ("xcore1000", "xcore1000", "", "xcore1500 sm_80"),
        ("spir64", "", "", "sm_80 gfx90a"),
    ],
)
def test_where_code_runs(code, runs, does_not, unknown):
    for archs, expected in ((runs, True), (does_not, False), (unknown, None)):
        assert {arch: code_runs_on(code, arch) for arch in archs.split()} == dict.fromkeys(archs.split(), expected)


def test_device_code_and_libraries_are_found_inside_archives(build, tmp_path):
    inner = tarred({"hip.o": build(HIP).read_bytes()})
    (tmp_path / "x.whl").write_bytes(wheel({"cuda.so": build(CUDA_LIBRARY).read_bytes(), "more.tar": inner}))
    targets = read_targets([tmp_path / "x.whl", build(f"{GCC} host.cpp")])
    assert targets.archs == {"cuda": {"sm_80", "compute_80"}, "amdgpu": {"gfx90a", "gfx1030"}}
    assert "libc.so.6" in targets.needed
    assert [targets.runs_on(arch) for arch in ("sm_90", "sm_75", "gfx906")] == [True, False, False]


def test_the_empty_image_of_a_device_link_is_no_device_code(build):
    targets = read_targets([build(f"{NVCC} -shared --cudart none host.cpp")])
    assert (targets.has_binaries, targets.archs) == (True, {})


def test_text_is_no_binary_and_a_damaged_file_may_hold_anything(tmp_path):
    (tmp_path / "x.h").write_text("int x;")
    assert not read_targets([tmp_path / "x.h"]).has_binaries
    (tmp_path / "x.so").write_bytes(b"\x7fELF\2\1")
    targets = read_targets([tmp_path / "x.so"])
    assert targets.unreadable[0].startswith("x.so is cut short")
    assert targets.runs_on("sm_80") is None
