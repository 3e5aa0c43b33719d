import json
import threading
from pathlib import Path

import pytest

from orchestrator.devices.device import why_busy
from orchestrator.devices.listing import list_devices
from orchestrator.devices.vendor import make_vendor
from orchestrator.errors import CancelledError, NoDeviceError
from tests.devices.stand_in import KINDS, custom_card, custom_vendor
from tests.support.waiting import wait_until


def listed(vendor):
    return list_devices(vendor, folder=Path())


def reasons(vendor):
    return [why_busy(device, vendor.idle) for device in listed(vendor)]


@pytest.mark.parametrize("name", KINDS)
def test_memory_load_and_unknown_values_each_make_a_card_busy(host, name):
    vendor = host.install(name, count=4)
    host.cards[1].used_mib, host.cards[2].utilization, host.cards[3].utilization = 30000, 87, "N/A"
    host.publish()
    idle, full, working, unknown = reasons(vendor)
    assert (idle, working, unknown) == (None, "87% utilization", "utilization unknown")
    assert full.startswith("30000 MiB of memory in use")
    assert [device.pci for device in listed(vendor)] == [card.pci for card in host.cards]


@pytest.mark.parametrize("name", sorted(set(KINDS) - {"amd"}))
def test_a_sleeping_process_makes_its_card_busy(host, name):
    vendor = host.install(name)
    host.cards[1].pids = (4242, 4243)
    host.publish()
    assert reasons(vendor) == [None, "used by process 4242, 4243", None]
    assert reasons(make_vendor(name, {"idle": {"processes": "false"}})) == [None] * 3


@pytest.mark.parametrize(
    ("name", "archs"), [("amd", {90010: "gfx90a", 110001: "gfx1101"}), ("hygon", {90208: "gfx928", 90006: "gfx906"})]
)
def test_the_kernel_gives_cards_their_arch_and_processes(host, name, archs):
    vendor = host.install(name, count=2)
    for node, (card, version) in enumerate(zip(host.cards, archs, strict=True), 1):
        properties = f"domain 0\nlocation_id {int(card.pci[5:7], 16) << 8}\ngfx_target_version {version}\n"
        host.write(f"sys/class/kfd/kfd/topology/nodes/{node}/properties", properties)
        host.write(f"sys/class/kfd/kfd/topology/nodes/{node}/gpu_id", f"{node}00\n")
        host.write(f"sys/class/kfd/kfd/proc/77/vram_{node}00", f"{(node - 1) * 4096}\n")
    assert {device.arch: device.pids for device in listed(vendor)} == dict(
        zip(archs.values(), [(), ("77",)], strict=True)
    )


@pytest.mark.parametrize(
    ("model", "arch"),
    [
        ("BW", "gfx936"),
        ("BW200", "gfx936"),
        ("BW1100", "gfx938"),
        ("K100_AI", "gfx928"),
        ("K100_LC", "gfx926"),
        ("Z100L", "gfx906"),
        ("K100_LC_AI", None),
    ],
)
def test_hygons_models_have_their_archs(host, model, arch):
    vendor = host.install("hygon", count=1)
    host.write(host.kind.tool, (host.root / host.kind.tool).read_text().replace("BW1000", model))
    assert listed(vendor)[0].arch == arch


def test_an_old_dtk_lists_through_its_rocm_smi_and_amds_is_not_taken_for_it(host):
    vendor = host.install("hygon")
    (host.root / host.kind.tool).rename(host.root / "bin/rocm-smi")
    assert [device.pci for device in listed(vendor)] == [card.pci for card in host.cards]
    (host.root / "bin/rocm-smi").unlink()
    host.install("amd")
    assert listed(vendor) == []


def test_amd_smi_serves_where_there_is_no_rocm_smi(host):
    vendor = host.install("amd")
    host.cards[1].used_mib = 30000
    host.publish()
    expected = [(device.id, device.memory_used_mib, device.utilization_percent) for device in listed(vendor)]
    (host.root / host.kind.tool).rename(host.root / "bin/amd-smi")
    assert [(device.id, device.memory_used_mib, device.utilization_percent) for device in listed(vendor)] == expected


def test_cnmon_4_prints_no_address_so_the_driver_is_asked(host):
    vendor = host.install("cambricon")
    for card in host.cards:
        host.write(
            f"proc/driver/cambricon/mlus/{card.pci}/information", f"Device inode path: /dev/cambricon_dev{card.minor}\n"
        )
    host.restrict(2)
    table = (host.root / host.kind.tool).read_text().replace("Bus-Id", "Inited   Driver")
    host.write(host.kind.tool, table.replace(host.cards[0].pci.upper(), "On   v4.20.11"))
    (device,) = listed(vendor)
    assert (device.id, device.driver, why_busy(device, vendor.idle)) == ("0000:8c:00.0", "v4.20.11", None)


def test_a_card_that_shares_the_hosts_memory_is_judged_without_it(host):
    vendor = host.install("nvidia", count=2)
    host.cards[0].used_mib = host.cards[1].used_mib = "[N/A]"
    host.cards[1].pids = (7,)
    host.publish()
    assert reasons(vendor)[0] == "memory use unknown"
    host.write(host.kind.tool, (host.root / host.kind.tool).read_text().replace("H100", "GB10"))
    assert reasons(vendor) == [None, "used by process 7"]


@pytest.mark.parametrize(
    ("name", "refused"), [("nvidia", "*compute_cap"), ("hygon", "*--json"), ("moore", "*--json"), ("iluvatar", "''")]
)
def test_the_fallback_listing_gives_the_same_ids(host, name, refused):
    vendor = host.install(name)
    ids = [device.id for device in listed(vendor)]
    host.publish(first=f'case "$*" in {refused}) exit 2 ;; esac')
    assert [device.id for device in listed(vendor)] == ids
    assert all(ids)


def test_a_failing_process_query_leaves_cards_unknown(host):
    vendor = host.install("nvidia", count=1)
    host.publish(first='case "$*" in *compute-apps*) echo lost >&2; exit 15 ;; esac')
    assert reasons(vendor) == ["processes unknown: nvidia-smi failed with exit code 15: lost"]


def test_a_process_with_a_hidden_pid_still_counts(host):
    vendor = host.install("nvidia", count=1)
    host.cards[0].pids = ("[N/A]",)
    host.publish()
    assert reasons(vendor) == ["used by process ?"]


def test_hygons_rocm_smi_is_not_taken_for_amds(host):
    host.install("hygon")
    (host.root / "bin/rocm-smi").symlink_to("hy-smi")
    assert listed(make_vendor("amd")) == []


def test_a_tool_is_told_where_its_driver_is(host):
    vendor = host.install("nvidia")
    host.publish(first='case "$LD_LIBRARY_PATH" in */usr/local/nvidia/lib64) ;; *) exit 12 ;; esac')
    assert len(listed(vendor)) == 3


def test_a_tool_is_found_in_the_vendors_own_folder(host, monkeypatch):
    vendor = host.install("hygon")
    monkeypatch.setenv("PATH", "/nonexistent")
    assert len(listed(vendor)) == 3
    with pytest.raises(NoDeviceError, match="mx-smi is not on PATH"):
        listed(make_vendor("metax"))


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        (r"printf 'Open mkfd\033[2J failed' >&2; exit 1", r"hy-smi failed with exit code 1: Open mkfd \[2J failed"),
        ("echo nonsense; exit", "lists no device: nonsense"),
        ("exec seq 50001", "printed more than 50,000 lines"),
        ("exec yes", "printed more than 1 MiB"),
    ],
)
def test_a_broken_tool_is_a_reason(host, script, reason):
    vendor = host.install("hygon")
    host.publish(first=script)
    with pytest.raises(NoDeviceError, match=reason):
        listed(vendor)


def test_a_hung_tool_is_a_reason_and_is_ended_with_its_children(host, tmp_path):
    host.install("hygon")
    host.publish(first=f"sleep 100 & echo $! >{tmp_path}/pid; wait")
    with pytest.raises(NoDeviceError, match=r"did not answer within 0\.5 s"):
        listed(make_vendor("hygon", {"list_timeout": "500ms"}))
    command_line = Path(f"/proc/{int((tmp_path / 'pid').read_text())}/cmdline")
    wait_until(lambda: not command_line.exists() or not command_line.read_bytes())


def test_a_hung_tool_does_not_delay_an_interrupt():
    cancel = threading.Event()
    cancel.set()
    with pytest.raises(CancelledError):
        list_devices(make_vendor("acme", {"list": "sleep 100"}), folder=Path(), cancel=cancel)


def test_a_list_command_runs_in_the_matrix_folder(tmp_path):
    cards = [custom_card("1", id=7, arch="a1", memory_used_mib="12"), custom_card(0, utilization_percent=0.5)]
    (tmp_path / "cards.json").write_text("\ufeff" + json.dumps(cards))
    first, second = list_devices(make_vendor("acme", {"list": "cat cards.json"}), folder=tmp_path)
    assert (first.id, first.utilization_percent) == ("acme-0", 0.5)
    assert (second.index, second.id, second.arch, second.memory_used_mib) == (1, "7", "a1", 12)


@pytest.mark.parametrize("value", [None, "N/A", -1, float("nan"), False, [], "", "1,024"])
def test_what_is_not_a_number_is_never_idle(value):
    vendor = custom_vendor([custom_card(0, memory_used_mib=value), custom_card(1, utilization_percent=value)])
    assert reasons(vendor) == ["memory use unknown", "utilization unknown"]


@pytest.mark.parametrize(
    ("cards", "reason"),
    [
        ({"index": 0}, "not a list of objects"),
        ([{"index": index, "id": index} for index in range(1025)], "more than 1024 devices"),
        ([{"index": 0}], "item 1 needs an `index` and an `id`"),
        ([custom_card(0, nodes="/dev/a")], "list of absolute paths"),
        ([custom_card(0), custom_card(1, id="acme-0")], "two devices the id acme-0"),
        ([custom_card(0), custom_card(0, id="other")], "two devices the index 0"),
    ],
)
def test_a_bad_list_says_what_is_wrong(cards, reason):
    with pytest.raises(NoDeviceError, match=reason):
        listed(custom_vendor(cards))
