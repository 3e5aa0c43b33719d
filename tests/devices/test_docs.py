import re
from pathlib import Path

import pytest
import yaml

from orchestrator.devices.facts import read_custom_devices
from orchestrator.devices.listing import list_devices
from orchestrator.devices.vendor import make_vendor
from tests.devices.stand_in import KINDS
from tests.support.projects import REPOSITORY

PAGES = "".join((REPOSITORY / "docs" / name).read_text() for name in ("vendors.md", "gpus.md", "adding-a-vendor.md"))


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES, re.DOTALL)


@pytest.mark.parametrize("name", KINDS)
def test_the_table_of_vendors_agrees_with_their_files(name):
    vendor = make_vendor(name)
    (row,) = re.findall(rf"^\| `{name}` .*", PAGES, re.MULTILINE)
    tool = vendor.listings[0].command.split()[0]
    for fact in (tool, f" {vendor.idle.memory_mib:g} MiB", vendor.arch_example, vendor.count_call.function):
        assert fact in row


def test_the_examples_work(host):
    examples = [yaml.load(block, yaml.BaseLoader).get("vendors", {}) for block in blocks("yaml")]
    *_, acme = [make_vendor(name, settings) for example in examples for name, settings in example.items()]
    host.write("bin/acme-smi", "#!/bin/sh\necho 'Card  Bus-Id  Memory  Load\n0  3B:00.0  12 / 32768 MiB  3%'")
    (device,) = list_devices(acme, folder=Path())
    assert (device.id, device.memory_used_mib, device.utilization_percent) == ("0000:3b:00.0", 12, 3)
    assert read_custom_devices(acme, blocks("json")[0])[0].nodes == ("/dev/acme0", "/dev/acmectl")
