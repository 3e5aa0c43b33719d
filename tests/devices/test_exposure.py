import json
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from orchestrator.devices.exposure import DRIVER_LIBRARIES, conceal, expose
from orchestrator.devices.listing import list_devices
from orchestrator.devices.vendor import make_vendor
from orchestrator.engines.seam import Exposure, Traits
from orchestrator.errors import DeviceError
from orchestrator.execute.cards import local_traits
from tests.devices.stand_in import KINDS, custom_card, custom_vendor

DOCKER = Traits("docker", "Docker")


def exposed(vendor, indexes, traits=DOCKER):
    return expose(vendor, [each for each in list_devices(vendor, folder=Path()) if each.index in indexes], traits)


def targets(exposure):
    return {node.target for node in exposure.nodes}


@pytest.mark.parametrize("name", KINDS)
def test_only_the_leased_cards_nodes_are_passed(host, name):
    vendor = host.install(name)
    exposure = exposed(vendor, [0, 2])
    assert sorted(node.target for node in exposure.nodes) == sorted(host.nodes_of(host.cards[0], host.cards[2]))
    assert (exposure.method, exposure.runtime) == ("nodes", None)
    assert exposure.env == conceal(vendor).env, "a host index in a variable would hide the renumbered card"


def test_the_minor_number_is_read_from_proc_where_the_driver_has_it(host):
    vendor = host.install("nvidia")
    host.write(f"proc/driver/nvidia/gpus/{host.cards[0].pci}/information", "Model: H100\nDevice Minor: \t 2\n")
    assert "/dev/nvidia2" in targets(exposed(vendor, [0]))


def test_sysfs_overrules_the_index(host):
    vendor = host.install("cambricon")
    host.node("cambricon_dev2", "/dev/zero")
    (host.root / "sys/dev/char").mkdir(parents=True)
    (host.root / "sys/dev/char/1:5").symlink_to(f"../../devices/pci0000:00/0000:00:01.0/{host.cards[0].pci}/mlu/dev2")
    assert "/dev/cambricon_dev2" in targets(exposed(vendor, [0]))
    with pytest.raises(DeviceError, match="cannot tell which"):
        exposed(vendor, [2])


def test_an_unknown_minor_number_is_not_guessed(host):
    vendor = host.install("iluvatar")
    host.publish(first='[ "$1" != -q ] || exit 1')
    with pytest.raises(DeviceError, match="cannot tell which /dev/iluvatar"):
        exposed(vendor, [0])


def test_drm_nodes_are_found_by_path_without_sysfs(host):
    vendor = host.install("amd", count=1)
    (host.root / "sys").rename(host.root / "elsewhere")
    with pytest.raises(DeviceError, match="has a render node for 0000:8a:00"):
        exposed(vendor, [0])
    (host.root / "dev/dri/by-path").mkdir()
    (host.root / f"dev/dri/by-path/pci-{host.cards[0].pci}-render").symlink_to("../renderD128")
    assert targets(exposed(vendor, [0])) == {"/dev/kfd", "/dev/dri/renderD128"}


def test_a_missing_shared_node_is_named(host):
    vendor = host.install("hygon")
    (host.root / "dev/kfd").unlink()
    with pytest.raises(DeviceError, match="/dev/kfd does not exist"):
        exposed(vendor, [0])


def test_without_a_toolkit_only_the_drivers_libraries_are_mounted(host):
    vendor, folder = host.install("nvidia"), host.root / "usr/local/nvidia/lib64"
    for name in ("libcuda.so.580", "libnvidia-ml.so.1", "libstdc++.so.6"):
        host.write(folder / name, "")
    (folder / "libcuda.so.1").symlink_to("libcuda.so.580")
    exposure = exposed(vendor, [0])
    assert {mount.target: Path(mount.source).name for mount in exposure.mounts} == {
        f"{DRIVER_LIBRARIES}/libcuda.so.1": "libcuda.so.580",
        f"{DRIVER_LIBRARIES}/libcuda.so.580": "libcuda.so.580",
        f"{DRIVER_LIBRARIES}/libnvidia-ml.so.1": "libnvidia-ml.so.1",
        "/usr/local/nvidia/bin/nvidia-smi": "nvidia-smi",
    }
    assert all(mount.read_only for mount in exposure.mounts)
    assert exposure.library_path == (DRIVER_LIBRARIES,)
    assert exposed(vendor, [0], Traits("embedded", "")).library_path == (str(folder),)


def test_the_vendors_runtime_is_used_where_the_engine_has_it(host):
    exposure = exposed(host.install("nvidia"), [0, 1], replace(DOCKER, runtimes=frozenset({"nvidia"})))
    assert (exposure.method, exposure.runtime, exposure.nodes) == ("runtime", "nvidia", ())
    assert exposure.env["NVIDIA_VISIBLE_DEVICES"] == f"{host.cards[0].uuid},{host.cards[1].uuid}"


def test_cdi_is_used_only_if_the_engine_honours_it_and_a_file_names_the_card(host):
    vendor, with_cdi = host.install("nvidia"), replace(DOCKER, cdi=True)
    host.write("etc/cdi/broken.yaml", "kind: [")
    host.write("etc/cdi/a.json", json.dumps({"kind": "nvidia.com/gpu", "devices": [{"name": host.cards[1].uuid}]}))
    assert exposed(vendor, [1], with_cdi).cdi_devices == (f"nvidia.com/gpu={host.cards[1].uuid}",)
    assert (exposed(vendor, [0, 1], with_cdi).method, exposed(vendor, [1]).method) == ("nodes", "nodes")


@pytest.mark.parametrize("name", KINDS)
def test_a_tool_that_counts_a_jobs_cards_from_0_leads_to_the_right_nodes(host, name):
    vendor = host.install(name, count=4)
    host.restrict(1, 3)
    runtimes = replace(DOCKER, runtimes=frozenset({"iluvatar", "mthreads"}))
    assert targets(exposed(vendor, [1], runtimes)) == host.nodes_of(host.cards[1])


def test_a_runtime_gets_an_index_only_from_a_listing_of_the_whole_host(host):
    vendor, traits = host.install("iluvatar"), replace(DOCKER, runtimes=frozenset({"iluvatar"}))
    assert exposed(vendor, [2], traits).env["IX_VISIBLE_DEVICES"] == "2"
    host.restrict(2)
    with pytest.raises(DeviceError, match="may lack some of the host's cards"):
        exposed(make_vendor("iluvatar", {"methods": "runtime"}), [0], traits)


def test_a_node_is_not_guessed_where_the_tool_lists_fewer_cards_than_can_be_opened(host):
    vendor = host.install("ascend")
    host.restrict(2)
    host.node("davinci0")
    with pytest.raises(DeviceError, match=r"cannot tell which .* vendors\.ascend\.nodes\.minor"):
        exposed(vendor, [0])
    told = make_vendor("ascend", {"nodes": {"minor": {"command": "echo {index}", "pattern": r"(\d+)"}}})
    assert "/dev/davinci0" in targets(exposed(told, [0]))


def test_a_rootless_engine_cannot_give_a_node_that_its_user_may_not_open(host, monkeypatch):
    vendor = host.install("amd")
    devices = list_devices(vendor, folder=Path())[:1]
    monkeypatch.setattr("os.access", lambda path, mode: False)
    assert expose(vendor, devices, DOCKER).nodes
    with pytest.raises(DeviceError, match=r"you may not open /dev/dri/.*; join its group, root"):
        expose(vendor, devices, replace(DOCKER, rootless=True))


def test_a_number_in_a_cdi_file_is_chosen_by_its_nodes(host):
    vendor = host.install("iluvatar")
    edits = [{"deviceNodes": [{"path": f"/dev/iluvatar{minor}"}]} for minor in (2, 0, 1)]
    devices = [{"name": str(number), "containerEdits": each} for number, each in enumerate(edits)]
    host.write("etc/cdi/ix.json", json.dumps({"kind": "iluvatar.com/gpu", "devices": devices}))
    assert host.cards[0].minor == 1
    assert exposed(vendor, [0], replace(DOCKER, cdi=True)).cdi_devices == ("iluvatar.com/gpu=2",)


def test_a_node_that_appears_on_first_use_is_made(host):
    vendor, node = host.install("nvidia"), host.root / "dev/nvidia-uvm"
    node.unlink()
    host.write("bin/nvidia-modprobe", "#!/bin/sh\nexit 1")
    with pytest.raises(DeviceError, match="nvidia-uvm does not exist; run `nvidia-modprobe -u -c=0`"):
        exposed(vendor, [0])
    host.write("bin/nvidia-modprobe", f"#!/bin/sh\n[ \"$*\" = '-u -c=0' ] && ln -s /dev/null '{node}'")
    assert "/dev/nvidia-uvm" in targets(exposed(vendor, [0]))


def test_a_remote_engine_is_refused():
    with pytest.raises(DeviceError, match="devices are leased on this host"):
        local_traits(SimpleNamespace(traits=replace(DOCKER, local=False)))


def test_a_custom_vendor_is_restricted_by_its_variable_or_by_nodes_but_not_both(host):
    by_variable = exposed(custom_vendor([custom_card(index) for index in range(4)]), [1, 3])
    assert (by_variable.method, by_variable.env["ACME_VISIBLE_DEVICES"]) == ("variable", "1,3")
    host.node("acme3")
    by_nodes = exposed(custom_vendor([custom_card(3, nodes=["/dev/acme3"])]), [3])
    assert (targets(by_nodes), by_nodes.env["ACME_VISIBLE_DEVICES"]) == ({"/dev/acme3"}, "0")
    with pytest.raises(DeviceError, match="has no `visible_env`"):
        exposed(custom_vendor([custom_card(0)], visible_env=[]), [0])


def test_a_container_without_a_lease_asks_every_runtime_for_no_card():
    concealed = conceal(make_vendor("cpu"))
    assert concealed == Exposure(env=concealed.env)
    assert concealed.env.items() >= {"NVIDIA_VISIBLE_DEVICES": "void", "IX_VISIBLE_DEVICES": "void"}.items()
    assert conceal(custom_vendor([])).env["ACME_VISIBLE_DEVICES"] == ""
