"""A host with cards that do not exist: an smi tool, sysfs and device nodes, under SAMEBUILD_DEVICE_ROOT."""

import json
import os
import platform
import shlex
import shutil
from dataclasses import dataclass, replace
from threading import Event

from orchestrator.devices.lease import Request, lease
from orchestrator.devices.vendor import make_vendor
from orchestrator.folders import write_atomically
from tests.devices import smi_outputs
from tests.devices.smi_outputs import Card


@dataclass(frozen=True)
class Kind:
    """What a vendor's driver puts on a host. It is spelt out here so that the vendors' files are checked against it."""

    tool: str
    arch: str
    own_nodes: tuple
    shared_nodes: tuple
    library: str
    function: str
    address: str | None
    sdk_folder: str | None
    """Where the vendor's image has the library. None if it comes with the driver."""
    driver_library: str | None = None
    """What only the host has, and the runtime needs."""
    scrambled: bool = True
    """Whether a card's minor number differs from its index."""


DRM = ("dri/renderD{render}", "dri/card{drm}")
HIP = {"library": "libamdhip64.so", "function": "hipGetDeviceCount", "address": "hipDeviceGetPCIBusId"}
KINDS = {
    "nvidia": Kind(
        tool="usr/local/nvidia/bin/nvidia-smi",
        arch="sm_90",
        own_nodes=("nvidia{minor}",),
        shared_nodes=("nvidiactl", "nvidia-uvm"),
        library="libcuda.so.1",
        function="cuDeviceGetCount",
        address="cuDeviceGetPCIBusId",
        sdk_folder=None,
        driver_library="usr/local/nvidia/lib64/libcuda.so.1",
    ),
    "amd": Kind(
        tool="opt/rocm/bin/rocm-smi",
        arch="gfx942",
        own_nodes=DRM,
        shared_nodes=("kfd",),
        **HIP,
        sdk_folder="opt/rocm/lib",
    ),
    "hygon": Kind(
        tool="opt/hyhal/bin/hy-smi",
        arch="gfx936",
        own_nodes=DRM,
        shared_nodes=("kfd", "mkfd"),
        **HIP,
        sdk_folder="opt/dtk/hip/lib",
        driver_library="opt/hyhal/lib/libhsa-runtime64.so.1",
    ),
    "metax": Kind(
        tool="bin/mx-smi",
        arch="xcore1000",
        own_nodes=DRM,
        shared_nodes=("mxcd",),
        library="libmcruntime.so",
        function="mcGetDeviceCount",
        address="mcDeviceGetPCIBusId",
        sdk_folder="opt/maca/lib",
    ),
    "moore": Kind(
        tool="bin/mthreads-gmi",
        arch="mp_31",
        own_nodes=("mtgpu.{minor}", *DRM),
        shared_nodes=(),
        library="libmusart.so",
        function="musaGetDeviceCount",
        address="musaDeviceGetPCIBusId",
        sdk_folder="usr/local/musa/lib",
        driver_library=f"usr/lib/{platform.machine()}-linux-gnu/musa/libsrv_um_MUSA.so",
        scrambled=False,
    ),
    "iluvatar": Kind(
        tool="bin/ixsmi",
        arch="ivcore11",
        own_nodes=("iluvatar{minor}",),
        shared_nodes=("itrctl",),
        library="libcudart.so",
        function="cudaGetDeviceCount",
        address="cudaDeviceGetPCIBusId",
        sdk_folder="usr/local/corex/lib64",
        driver_library="usr/local/corex/lib64/libixthunk.so",
    ),
    "cambricon": Kind(
        tool="bin/cnmon",
        arch="mtp_592",
        own_nodes=("cambricon_dev{minor}", "cambricon_ipcm{minor}"),
        shared_nodes=("cambricon_ctl",),
        library="libcnrt.so",
        function="cnrtGetDeviceCount",
        address="cnrtDeviceGetPCIBusId",
        sdk_folder="usr/local/neuware/lib64",
        scrambled=False,
    ),
    "ascend": Kind(
        tool="bin/npu-smi",
        arch="ascend910b1",
        own_nodes=("davinci{minor}",),
        shared_nodes=("davinci_manager", "devmm_svm", "hisi_hdc"),
        library="libascendcl.so",
        function="aclrtGetDeviceCount",
        address=None,
        sdk_folder="usr/lib",
        driver_library="usr/local/Ascend/driver/lib64/driver/libascend_hal.so",
        scrambled=False,
    ),
}


class StandInHost:
    def __init__(self, root, monkeypatch):
        self.root = root
        (root / "bin").mkdir(parents=True)
        monkeypatch.setenv("SAMEBUILD_DEVICE_ROOT", str(root))
        monkeypatch.setenv("PATH", f"{root}/bin:{os.environ['PATH']}")

    def write(self, path, text):
        write_atomically(self.root / path, text)
        if text.startswith("#!"):
            (self.root / path).chmod(0o755)

    def node(self, name, device="/dev/null"):
        """A link to a real character device, which needs no root and which engines follow."""
        path = self.root / "dev" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        path.symlink_to(device)

    def install(self, name, count=3, libraries=None):
        """Give the host a vendor's driver and idle cards. `libraries` is the fixture `count_libraries`."""
        self.name, self.kind = name, KINDS[name]
        self.cards = [Card(index, (index + self.kind.scrambled) % count) for index in range(count)]
        if libraries and self.kind.driver_library:
            shutil.copytree(libraries / "drivers" / name, self.root, dirs_exist_ok=True)
        for card in self.cards:
            self.write(f"sys/bus/pci/drivers/{name}/{card.pci}", "")
            self.write(f"sys/bus/pci/devices/{card.pci}/enable", "1")
            (driver := self.root / f"sys/bus/pci/devices/{card.pci}/driver").unlink(missing_ok=True)
            driver.symlink_to(f"../../drivers/{name}")
            for node in self.nodes_of(card):
                self.node(node.removeprefix("/dev/"))
                if node.startswith("/dev/dri/"):
                    self.write(f"sys/bus/pci/devices/{card.pci}/drm/{node.rpartition('/')[2]}/dev", "")
        self.publish()
        # First on PATH, so that a developer's real tool is not asked.
        if not (link := self.root / "bin" / self.kind.tool.rpartition("/")[2]).exists():
            link.symlink_to(self.root / self.kind.tool)
        return make_vendor(name)

    def restrict(self, *indexes):
        """As under Slurm or in a CI job's container: only these cards have nodes, and the tool counts them from 0."""
        kept = [self.cards[index] for index in indexes]
        for node in self.nodes_of(*self.cards) - self.nodes_of(*kept):
            (self.root / node.lstrip("/")).unlink()
        self.cards = [replace(card, index=index) for index, card in enumerate(kept)]
        self.publish()

    def give_to_another_container(self, card):
        """An Ascend chip then looks idle, and refuses every other container."""
        self.write(f"usr/local/Ascend/driver/in-another-container-{card.minor}", "")

    def nodes_of(self, *cards):
        own = [
            n.format(minor=c.minor, render=128 + c.minor, drm=1 + c.minor) for c in cards for n in self.kind.own_nodes
        ]
        return {f"/dev/{name}" for name in (*own, *self.kind.shared_nodes)}

    def publish(self, **scripts):
        """Make the tool print the cards as they are now. `first` is shell text that it runs before anything else."""
        self.tool(self.kind.tool, getattr(smi_outputs, self.name)(self.cards), **scripts)

    def tool(self, path, outputs, first=""):
        cases = "".join(
            f"{'*'.join(map(shlex.quote, pattern.split('*')))}) printf %s {shlex.quote(text)} ;;\n"
            for pattern, text in outputs.items()
        )
        self.write(f"{path}.new", f'#!/bin/sh\n{first}\ncase "$*" in\n{cases}*) echo "bad flag" >&2; exit 2 ;;\nesac\n')
        (self.root / f"{path}.new").replace(self.root / path)


def custom_card(index, **facts):
    idle = {"memory_used_mib": 0, "memory_total_mib": 1024, "utilization_percent": 0}
    return {"index": index, "id": f"acme-{index}", **idle, **facts}


def custom_vendor(cards, **settings):
    """A vendor as a matrix would add it, with a fixed list of cards."""
    listing = f"printf %s {shlex.quote(json.dumps(cards))}"
    return make_vendor("acme", {"list": listing, "visible_env": "ACME_VISIBLE_DEVICES", **settings})


def leasing(vendor, *, on_wait=lambda text: None, cancel=None, **request):
    return lease(Request(vendor, **request), cancel=cancel or Event(), on_wait=on_wait)


SHOW_NODES = "find /dev ! -type d | sed 's/^/node /'"
PASS = """echo '<testsuite><testcase name="kernel"/></testsuite>' >"$MATRIX_RESULTS/tests.xml" """


def gpu_entry(name, image):
    """It links a program against the vendor's runtime, loads it without a card, and lets it count in its test."""
    kind = KINDS[name]
    init = "cuInit(0); " if name == "nvidia" else ""
    source = f'int main() {{ int n = 0, code; {init}code = {kind.function}(&n); return !printf("%d %d", code, n); }}'
    link = f"gcc -w -std=gnu89 -x c - -o count -Wl,-rpath,/opt/rocm/lib -l:{kind.library}"
    return {
        "name": f"{name}-gpu",
        "image": image,
        "vendor": name,
        "arch": kind.arch,
        "gpu": {"count": 1, "wait": "60s"},
        "build": [
            SHOW_NODES,
            'test "$NVIDIA_VISIBLE_DEVICES" = void',
            f"""echo '{source}' | LIBRARY_PATH="$LD_LIBRARY_PATH:/opt/rocm/lib" {link}""",
        ],
        "load": [SHOW_NODES, "./count"],
        "test": [SHOW_NODES, 'test "$(./count)" = "0 1"', PASS],
        "artifacts": "count",
    }
