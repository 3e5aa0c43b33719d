import re
import subprocess
from pathlib import Path

import pytest
from pydantic import ValidationError

import orchestrator
from orchestrator.devices.vendor import Vendor, make_vendor, vendor_names
from tests.devices.stand_in import KINDS


def test_every_built_in_vendor_has_a_stand_in():
    assert set(vendor_names()) == {"cpu", *KINDS}


@pytest.mark.parametrize("name", vendor_names())
def test_a_built_in_vendor_survives_json_and_accepts_its_example(name):
    vendor = make_vendor(name)
    assert Vendor.model_validate_json(vendor.model_dump_json()) == vendor
    assert vendor.accepts_arch(vendor.arch_example)
    assert vendor.has_devices == (name != "cpu")


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_activation_is_silent_and_harmless_without_the_sdk(name, shell):
    done = subprocess.run([shell, "-euc", f"{make_vendor(name).activate}\necho on"], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("on\n", "")


def test_an_override_replaces_one_part_and_keeps_the_rest():
    vendor = make_vendor("hygon", {"idle": {"memory_mib": "900"}, "nodes": {"shared": "/dev/kfd"}})
    assert (vendor.idle.memory_mib, vendor.nodes.shared, vendor.nodes.drm) == (900, ("/dev/kfd",), True)
    assert make_vendor("hygon").idle.memory_mib == 128


@pytest.mark.parametrize(
    ("overrides", "complaint"),
    [
        ({"lsit": "x"}, "Extra inputs"),
        ({"arch_pattern": "("}, "not a regular expression"),
        ({"archs": {"(a)": r"\2"}}, "invalid group"),
        ({"id": "{serial}"}, "{serial} is unknown here"),
        ({"visible_env": "A B"}, "should match pattern"),
        ({"nodes": {"card": "dev/x"}}, "should match pattern"),
        ({"listings": {"command": "a 'b", "format": "csv", "facts": {}}}, "No closing quotation"),
    ],
)
def test_a_bad_setting_is_refused(overrides, complaint):
    with pytest.raises(ValidationError, match=re.escape(complaint)):
        make_vendor("acme", overrides)


@pytest.mark.parametrize(
    ("name", "card", "arch", "suits"),
    [
        ("nvidia", "sm_90", "sm_90", True),
        ("nvidia", "sm_90", "sm_90a", True),
        ("nvidia", "sm_86", "sm_80", True),
        ("nvidia", "sm_80", "sm_86", False),
        ("nvidia", "sm_90", "sm_80", False),
        ("nvidia", "sm_103", "sm_100f", True),
        ("nvidia", "sm_103", "sm_100a", False),
        ("nvidia", "sm_120", "compute_90", True),
        ("nvidia", "sm_90", "compute_120", False),
        ("nvidia", None, "sm_90", True),
        ("amd", "gfx90a", "gfx90a:xnack-", True),
        ("amd", "gfx1101", "gfx11-generic", True),
        ("amd", "gfx942", "gfx11-generic", False),
        ("amd", "gfx90a", "gfx9-generic", False),
        ("ascend", "ascend310p3", "dav-2201", False),
        ("hygon", "gfx928", "gfx936", False),
        ("ascend", "ascend910b1", "Ascend910B1", True),
        ("ascend", "ascend910b3", "dav-2201", True),
        ("acme", "a1", "a2", False),
    ],
)
def test_which_cards_suit_an_arch(name, card, arch, suits):
    assert make_vendor(name).suits(card, arch) == suits


@pytest.mark.parametrize(
    ("name", "arch", "values"),
    [
        ("nvidia", "sm_90", ["90", "9.0"]),
        ("nvidia", "sm_90a", ["90a", "9.0a"]),
        ("nvidia", "sm_120", ["120", "12.0"]),
        ("nvidia", "sm_100f", ["100f", "10.0"]),
        ("nvidia", "compute_80", ["80-virtual", "8.0+PTX"]),
        ("nvidia", None, []),
        ("amd", "gfx90a:xnack-", ["gfx90a:xnack-"] * 3),
        ("moore", "mp_31", ["31", "mp_31"]),
        ("cambricon", "mtp_592", ["5.0"]),
        ("ascend", "dav-2201", []),
    ],
)
def test_an_arch_is_spelt_as_each_build_tool_wants_it(name, arch, values):
    assert list(make_vendor(name).arch_variables(arch).values()) == values


def test_the_device_code_names_no_vendor():
    quoted = re.compile(f"[\"']({'|'.join(KINDS)})[\"']")
    assert not [
        path for path in Path(orchestrator.__file__).parent.glob("devices/*.py") if quoted.search(path.read_text())
    ]
