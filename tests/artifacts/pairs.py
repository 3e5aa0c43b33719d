"""Commands and files that several tests of artifacts share."""

import base64
import hashlib
import io
import tarfile
import tempfile
import zipfile
from pathlib import Path

from orchestrator.artifacts.compare import compare_files
from orchestrator.artifacts.demangle import template_of
from orchestrator.artifacts.gate import shortfall

GCC = "g++ -O2 -fPIC -shared -o out"
GCC_OBJECT = "g++ -O2 -fPIC -c -o out"
CLANG = "clang++-19 -fuse-ld=lld -O2 -fPIC -shared -o out"
ARM = 'clang-19 --target=aarch64-linux-gnu -fuse-ld=lld -nostdlib -O1 -fPIC -shared -DPATH -o out "$PWD/bare.c"'
NVCC = "nvcc -arch=sm_80 -Xcompiler -fPIC -o out"
CUDA_LIBRARY = f"{NVCC} -shared --cudart none $PWD/kernels.cu"
HIP = (
    "clang++-19 -x hip --offload-arch=gfx90a --offload-arch=gfx1030 -nogpulib -nogpuinc -O2 -fPIC -c -o out kernels.hip"
)
CUDA_PARTS = (
    "nvcc -fatbin -gencode arch=compute_80,code=[sm_80,compute_80] -gencode arch=compute_120,code=sm_120 -o out"
)
HIP_PARTS = (
    "clang++-19 -x hip --offload-arch=gfx90a --offload-arch=gfx1100 -nogpulib -nogpuinc"
    " -O2 --cuda-device-only -c -o out"
)
# Changes to parts.cu, which many tests share so that it is compiled seldom.
FOUR_CHANGES = "parts.cu -DDOUBLE=7.7777777124 -DSHARED=128 -DBOUND=256 -DIMMEDIATE=5"
OTHER_CHANGES = "parts.cu -DCONSTANT=9 -DGLOBAL=9 -DCALLEE=5 '-DFIRST=\"third %f\"' -DSTACK=99"
ELSEWHERE = "a folder with a much longer name/中文"
EARLY = f"SOURCE_DATE_EPOCH=1 {GCC} -DDATE host.cpp"
LATE = f"SOURCE_DATE_EPOCH=99999999 {GCC} -DDATE host.cpp"


def compare(old, new):
    """Two paths, or two byte strings."""
    if isinstance(old, Path):
        return compare_files(old, new, path="out")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "old").write_bytes(old)
        Path(folder, "new").write_bytes(new)
        return compare(Path(folder, "old"), Path(folder, "new"))


def outcome(result):
    return result.verdict, {cause.cause for cause in result.causes}


def only(result, cause, where=""):
    (found,) = (item for item in result.causes if item.cause == cause and item.where.startswith(where))
    return found


def names(cause):
    return [change.name for change in cause.changes]


def flipped(data, offset, bits=1):
    return data[:offset] + bytes([data[offset] ^ bits]) + data[offset + 1 :]


def zipped(files, *, time=(2020, 1, 1, 0, 0, 0), mode=0o644, method=zipfile.ZIP_DEFLATED, level=None):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            info = zipfile.ZipInfo(name, time)
            info.external_attr = mode << 16
            archive.writestr(info, content, method, level)
    return buffer.getvalue()


def wheel(files, *, recorded=None, **options):
    rows = [
        f"{name},sha256={base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode()[:-1]},{len(content)}\n"
        for name, content in (recorded or files).items()
    ]
    return zipped(files | {"lib-1.dist-info/RECORD": "".join(rows) + "lib-1.dist-info/RECORD,,\n"}, **options)


def tarred(files, *, format=tarfile.GNU_FORMAT, **attributes):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=format) as archive:
        for name, content in files.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            for key, value in attributes.items():
                setattr(info, key, value)
            archive.addfile(info, io.BytesIO(content))
    return buffer.getvalue()


def changed(result, arch=None, kind="kernel"):
    """How each kernel changed, by its name without parameters."""
    return {
        template_of(each.name): each.what for each in result.kernels if each.kind == kind and arch in (None, each.arch)
    }


def has_same_kernels(result):
    return shortfall([result], "same-kernels") is None
