import re
import struct
import subprocess
import sysconfig
from pathlib import Path

import lz4.block
import pytest

from orchestrator.artifacts.formats import device, elf
from orchestrator.artifacts.formats.reading import Budget
from orchestrator.artifacts.inspection import inspect_file
from tests.artifacts.pairs import CUDA_LIBRARY, ELSEWHERE, HIP, NVCC, compare, names, only, outcome
from tests.needs import lacking

LINE_INFO = "nvcc -arch=sm_120 -lineinfo -Xfatbin -compress-all --objdir-as-tempdir -c -o out kernels.cu"


def images(path):
    data = path.read_bytes()
    containers = device.all_containers(elf.Elf(data), Budget(len(data)))
    return {image.arch: image.read() for container in containers for image in container.images}


def test_two_plain_nvcc_builds_differ_by_a_temporary_name(build):
    result = compare(build(CUDA_LIBRARY), build(CUDA_LIBRARY, again=True))
    assert outcome(result) == ("stamps-only", {"temp-name"})
    assert "--objdir-as-tempdir" in result.causes[0].fix
    assert (result.same_host_code, result.same_by_arch) == (True, {"compute_80": True, "sm_80": True})


@pytest.mark.parametrize("command", [CUDA_LIBRARY, f"{NVCC} -rdc=true -shared --cudart none kernels.cu"])
def test_the_path_hash_in_kernel_names_is_a_stamp(build, command):
    result = compare(build(command), build(command, folder="somewhere/else"))
    assert outcome(result) == ("stamps-only", {"build-path", "temp-name"})
    assert any("same absolute path" in cause.fix for cause in result.causes)
    assert result.same_device_code is True


def test_the_random_id_of_a_file_without_external_symbols_is_a_stamp(build):
    command = f"{NVCC} -DNO_EXTERNAL_SYMBOL --objdir-as-tempdir -c kernels.cu"
    result = compare(build(command), build(command, again=True))
    assert outcome(result) == ("stamps-only", {"temp-name"})
    assert "--frandom-seed" in result.causes[0].fix


def test_line_info_records_the_sources_mtime(build):
    result = compare(build(LINE_INFO), build(f"touch -d 2020-01-01 kernels.cu; {LINE_INFO}"))
    assert outcome(result) == ("stamps-only", {"timestamp"})
    assert "mtime" in result.causes[0].fix


def test_the_changed_kernel_and_variable_are_named_and_the_host_is_cleared(build):
    result = compare(build(CUDA_LIBRARY), build(f"{CUDA_LIBRARY} '-DSTEP=x[5]*x[7]*x[9]' -DLAST=9"))
    assert outcome(result) == ("different", {"device-code", "temp-name"})
    assert (result.same_host_code, result.same_device_code) == (True, False)
    for arch in ("sm_80", "compute_80"):
        kernels, variables = (cause for cause in result.causes if cause.where == arch)
        assert set(names(kernels)) == {"step(float*)", "(anonymous namespace)::hidden(float*)"}
        assert [name.rpartition("::")[2] for name in names(variables)] == ["weights"]


def test_each_arch_has_its_own_answer_whatever_the_compression(build):
    more = f"{CUDA_LIBRARY} -gencode arch=compute_90a,code=sm_90a -Xfatbin -compress-all"
    result = compare(build(CUDA_LIBRARY), build(more))
    assert result.same_by_arch == {"compute_80": True, "sm_80": True, "sm_90a": False}
    assert only(result, "device-code").detail == "only the new side has this arch, with 4 kernels"


@pytest.mark.parametrize("command", [CUDA_LIBRARY, LINE_INFO])
def test_kernel_lists_agree_with_cuobjdump(build, command):
    programs = list(Path(sysconfig.get_path("purelib")).glob("nvidia/*/bin/cuobjdump"))
    if not programs:
        lacking("the nvidia-cuda-cuobjdump wheel is not installed")
    listing = subprocess.run([programs[0], "-symbols", build(command)], capture_output=True, text=True, check=True)
    expected = set(re.findall(r"ENTRY +(\S+)", listing.stdout))
    assert len(expected) == 4
    (binary,) = inspect_file(build(command)).binaries
    assert len(binary.kernels) == 2
    for kernels in binary.kernels.values():
        assert {kernel.mangled for kernel in kernels} == expected


@pytest.mark.parametrize("command", [HIP, f"{HIP} --offload-compress", f"{HIP} -o o; g++ -shared -o out o"])
def test_hips_unit_id_is_a_stamp(build, command):
    result = compare(build(command), build(command, folder=ELSEWHERE))
    assert outcome(result) == ("stamps-only", {"build-path"})
    assert "-cuid" in result.causes[0].fix
    assert result.same_by_arch == {"gfx1030": True, "gfx90a": True}


def test_a_unit_id_of_another_length_is_a_stamp(build):
    # The id is a hash of the option, printed without leading zeros.
    old, new = (build(f"{HIP} -cuid={number} -o o; g++ -shared -o out o") for number in (0, 13))
    assert [len(re.search(rb"__hip_cuid_(\w+)", path.read_bytes())[1]) for path in (old, new)] == [16, 15]
    assert outcome(compare(old, new)) == ("stamps-only", {"build-path"})


def test_a_changed_hip_kernel_is_named(build):
    result = compare(build(HIP), build(f"{HIP} -DSTEP=7"))
    assert names(only(result, "device-code", "gfx90a")) == ["step(float*)"]
    assert result.same_host_code is True


def test_ir_that_differs_is_unexplained(build):
    result = compare(build(f"{HIP} -fgpu-rdc"), build(f"{HIP} -fgpu-rdc -DSTEP=7"))
    assert result.verdict == "different"
    assert result.same_by_arch == {"gfx1030": None, "gfx90a": None}


def test_a_bundle_is_found_by_its_magic_under_any_section_name_and_target(build):
    def as_metax(path):
        data = path.read_bytes().replace(b".hip_fatbin", b".any_vendor")
        return data.replace(b"hipv4-amdgcn-amd-amdhsa--gfx1030", b"maca-mxc-metax-macahca--xcore100")

    result = compare(as_metax(build(HIP)), as_metax(build(f"{HIP} -DSTEP=7")))
    assert names(only(result, "device-code", "xcore100")) == ["step(float*)"]


def test_a_cubin_file_is_device_code(build):
    old, new = (
        images(build(command))["sm_80"]
        for command in (CUDA_LIBRARY, f"{CUDA_LIBRARY} '-DSTEP=x[5]*x[7]*x[9]' -DLAST=9")
    )
    result = compare(old, new)
    assert (result.same_host_code, result.same_by_arch) == (None, {"sm_80": False})


def test_a_fatbin_file_compressed_with_lz4_as_by_cuda_12_is_read(build):
    def fatbin(payload, flags, packed_size, size):
        padded = payload + bytes(-len(payload) % 8)
        entry = struct.pack(
            "<HHIQIIHHIIIQQQ", 2, 0x101, 64, len(padded), packed_size, 0, 7, 1, 80, 0, 0, flags, 0, size
        )
        return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, 64 + len(padded)) + entry + padded

    cubin = images(build(CUDA_LIBRARY))["sm_80"]
    packed = lz4.block.compress(cubin, store_size=False)
    result = compare(fatbin(cubin, 0x11, 0, 0), fatbin(packed, 0x2011, len(packed), len(cubin)))
    assert outcome(result) == ("stamps-only", {"archive-metadata"})
