import shutil
import subprocess

import pytest

from orchestrator.devices.device import Device
from orchestrator.devices.proof import check_proof, count_script
from orchestrator.devices.vendor import make_vendor
from orchestrator.errors import CardError, DeviceError
from tests.devices.stand_in import KINDS

C_TOOLS = ("gcc", "as", "ld", "mktemp", "rm")


@pytest.fixture
def prove(tmp_path, count_libraries):
    """Runs the script with only the given programs on PATH, under a runtime that sees two devices."""

    def run(vendor, programs=("python3",), addresses=(None, None), shell=("sh", "-eu"), **env):
        for program in programs:
            if not (tmp_path / program).exists():
                (tmp_path / program).symlink_to(shutil.which(program))
        base = {"PATH": tmp_path, "LD_LIBRARY_PATH": count_libraries, "STAND_IN_EXTRA": "2", "STAND_IN_NO_NODES": "1"}
        command = [shutil.which(shell[0]), *shell[1:], "-c", count_script(vendor)]
        done = subprocess.run(command, env=base | env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, cwd=tmp_path)
        leased = [Device(index=index, id=f"card{index}", pci=pci) for index, pci in enumerate(addresses)]
        return check_proof(done.stdout.decode(), done.returncode, leased)

    return run


@pytest.mark.parametrize("name", KINDS)
def test_python_asks_the_vendors_runtime(prove, name):
    assert prove(make_vendor(name)) == f"{KINDS[name].function}, called from python3"


@pytest.mark.parametrize("programs", [("python3",), C_TOOLS])
def test_the_runtime_must_see_the_very_cards_that_were_leased(prove, programs):
    vendor, leased = make_vendor("hygon"), ("0000:8b:00.0", "0000:8a:00.0")
    assert prove(vendor, programs, leased).endswith("PCI address confirmed")
    with pytest.raises(CardError, match=r"leased, but the container sees 0000:8b:00\.0, 0000:8c:00\.0") as raised:
        prove(vendor, programs, leased, STAND_IN_OTHER_CARD="1")
    assert raised.value.suspects == ["card1"]
    assert "confirmed" not in prove(vendor, programs, leased, STAND_IN_NO_ADDRESS="1")
    assert "confirmed" not in prove(make_vendor("hygon", {"count_call": {"address": "absent"}}), programs, leased)


@pytest.mark.parametrize("name", KINDS)
def test_the_identity_is_proven_for_every_runtime_that_tells_it(prove, name):
    how = prove(make_vendor(name), addresses=("0000:8a:00.0", "0000:8b:00.0"))
    assert how.endswith("confirmed") == bool(KINDS[name].address)


def test_a_c_compiler_serves_where_python_does_not(prove, tmp_path):
    assert prove(make_vendor("nvidia"), C_TOOLS) == "cuDeviceGetCount, called from a C program"
    (tmp_path / "python3").write_text("#!/bin/sh\necho 'No module named _ctypes'; exit 1")
    (tmp_path / "python3").chmod(0o755)
    assert prove(make_vendor("nvidia"), C_TOOLS, shell=("bash", "-euo", "pipefail")).endswith("a C program")


@pytest.mark.parametrize("programs", [("python3",), C_TOOLS])
@pytest.mark.parametrize(
    ("env", "reason"),
    [
        ({"STAND_IN_EXTRA": "8"}, "2 leased, but the container sees 8"),
        ({"STAND_IN_STATUS": "100"}, "mcGetDeviceCount returned error 100"),
        ({"STAND_IN_CRASH": "1"}, r"could not be counted \(exit code 134\)"),
        ({"LD_LIBRARY_PATH": ""}, "could not be counted .*libmcruntime.so: cannot open"),
    ],
)
def test_a_wrong_or_missing_answer_is_an_error_and_no_weaker_way_hides_it(prove, programs, env, reason):
    with pytest.raises(DeviceError, match=reason):
        prove(make_vendor("metax"), programs, **env)


def test_with_neither_the_nodes_are_counted_and_the_record_says_so(prove, host):
    for name in ("x0", "x11", "xctl"):
        host.node(name)
    host.write("dev/x2", "not a device")
    vendor = make_vendor("metax", {"nodes": {"card": f"{host.root}/dev/x{{minor}}"}})
    assert prove(vendor, ()).startswith("device nodes that open (weak")


@pytest.mark.parametrize("count", ["echo 2", "echo 'it'\\''s slow' >&2; echo banner 7; echo ' 2 '", "printf 2 # two"])
def test_a_count_command_ends_with_the_number(prove, count):
    assert prove(make_vendor("nvidia", {"count": count})) == "the vendor's `count` command"


@pytest.mark.parametrize(
    ("count", "reason"),
    [
        ("echo 3", "sees 3"),
        ("echo 2; exit 4", "exited 4"),
        ("no-such-counter; echo 2", "exited 127.*not found"),
        ("echo 2 devices", "must end by printing a number"),
        ("true", "must end by printing a number"),
        (None, "set vendors.acme.count"),
    ],
)
def test_a_bad_count_command_is_an_error(prove, count, reason):
    with pytest.raises(DeviceError, match=reason):
        prove(make_vendor("acme", {"count": count}))
