"""Damaged smi output. SAMEBUILD_FUZZ_EXAMPLES lengthens the search."""

import json
import os
import re
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.devices.device import Device, pci_address, why_busy
from orchestrator.devices.facts import add_processes, read_custom_devices, read_devices
from orchestrator.devices.host import MAX_OUTPUT_BYTES
from orchestrator.devices.locks import lock_names
from orchestrator.devices.transcript import anonymize
from orchestrator.devices.vendor import make_vendor
from tests.devices import smi_outputs
from tests.devices.smi_outputs import Card
from tests.devices.stand_in import KINDS

fuzz = settings(max_examples=int(os.environ.get("SAMEBUILD_FUZZ_EXAMPLES", 150)))
VENDORS = {name: make_vendor(name) for name in KINDS}
vendors = st.sampled_from(sorted(KINDS))
junk = st.sampled_from([*'|"{}[],:/\\\n\r\0\x1b²٣ ', "N/A", "9" * 5000, "-1", "1e999", "\\ud800", "=====", "  "])


def read_every_way(vendor, text):
    devices = [device for listing in vendor.listings for device in read_devices(vendor, listing, text)]
    if vendor.addresses:
        read_devices(vendor, vendor.addresses, text)
    return add_processes(devices, vendor.processes, text) if vendor.processes else devices


@fuzz
@given(vendors, st.lists(st.tuples(st.floats(0, 1), st.integers(0, 30), junk | st.text(max_size=5)), max_size=6))
def test_damaged_output_gives_only_sane_values(name, edits):
    for text in getattr(smi_outputs, name)([Card(0, 1, pids=(5,)), Card(1, 0)]).values():
        for place, length, insert in edits:
            start = int(place * len(text))
            text = text[:start] + insert + text[start + length :]
        for device in read_every_way(VENDORS[name], text):
            assert all(
                value.isprintable() for value in (*vars(device).values(), *device.pids) if isinstance(value, str)
            )
            assert all(0 <= value < 1e22 for value in vars(device).values() if isinstance(value, int | float))


@pytest.mark.parametrize("name", KINDS)
def test_a_busy_card_never_reads_as_idle_when_the_output_is_cut_between_words(name):
    vendor, seen = VENDORS[name], 0
    for card in (Card(0, 0, used_mib=30000), Card(0, 0, utilization=100)):
        for text in getattr(smi_outputs, name)([card]).values():
            for end in (word.end() for word in re.finditer(r"\w+|\W", text)):
                for device in read_every_way(vendor, text[:end]):
                    seen += 1
                    assert why_busy(device, vendor.idle), text[:end]
    assert seen


@fuzz
@given(vendors, st.lists(st.tuples(st.integers(0, 65536), st.integers(0, 100)), min_size=1, max_size=12))
def test_any_values_are_read_back(name, values):
    cards = [Card(index, index, used, utilization) for index, (used, utilization) in enumerate(values)]
    text = next(iter(getattr(smi_outputs, name)(cards).values()))
    devices = read_devices(VENDORS[name], VENDORS[name].listings[0], text)
    assert [(device.memory_used_mib, device.utilization_percent) for device in devices] == values


scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4) | junk
keys = st.sampled_from(["memory_used_mib", "utilization_percent", "nodes", "pids", "arch", "pci", "id", "index"])


@fuzz
@given(st.lists(st.dictionaries(keys, scalars | st.lists(scalars, max_size=2)), max_size=3))
def test_a_list_command_may_print_any_json(items):

    with suppress(ValueError):
        devices = read_custom_devices(make_vendor("acme"), json.dumps([{"index": 0, "id": "a", **i} for i in items]))
        assert len(devices) == len(items)
        assert all(device.id.isprintable() and device.index >= 0 for device in devices)


@pytest.mark.parametrize("unit", ['{"a":', '"', "PID: 1 ", "= ", "1 ", "| ", "\\", "HCU[0]" + " " * 900 + "\n"])
def test_the_largest_output_of_the_worst_kind_is_read(unit):
    """A reader that backtracks or recurses would run into the suite's time limit, or crash."""
    line = (unit * 1000)[:999] + "\n"
    text = '{"a":\nHCU  VRAM%\n' + line * (MAX_OUTPUT_BYTES // len(line))
    assert not [device for device in read_every_way(VENDORS["hygon"], text) if device.memory_used_mib is not None]


def test_a_column_with_a_strange_name_stands_for_no_fact():
    (device,) = read_every_way(VENDORS["hygon"], "HCU  \0  VRAM%\n0    7  0%")
    assert (device.memory_used_mib, device.utilization_percent) == (None, None)


addresses = st.tuples(st.sampled_from([0, 1, 0x10000]), st.integers(0, 255), st.integers(0, 31), st.integers(0, 7))


@fuzz
@given(st.lists(st.tuples(addresses, st.sampled_from([0, 4, 8]), st.booleans()), min_size=2, max_size=2), st.booleans())
def test_two_listings_share_a_lock_exactly_if_they_mean_one_address(spellings, same):
    places, locks = [], []
    for number, (place, width, upper) in enumerate(spellings):
        places.append(place := spellings[0][0] if same else place)
        domain = f"{place[0]:0{width or 4}x}:" if width or place[0] else ""
        text = "{}{:02x}:{:02x}.{}".format(domain, *place[1:])
        text = text.upper() if upper else text
        card = Device(index=0, id=text, pci=pci_address(text))
        locks.append(set(lock_names(make_vendor(f"vendor{number}"), [card])[0].own))
    assert bool(locks[0] & locks[1]) == (places[0] == places[1])


@fuzz
@given(st.uuids(), st.from_regex(r"[A-Z]\d{8,14}", fullmatch=True), st.text(max_size=20))
def test_no_uuid_or_serial_number_survives_in_a_transcript(uuid, serial, around):
    text = anonymize(f'{around} GPU-{str(uuid).upper()} {around}\n"Serial Number": "{serial}" --> SN: {serial}\n{uuid}')
    assert serial not in text and str(uuid) not in text.lower()
    assert text.count("00000001-0000-0000-0000-000000000000") == 2
