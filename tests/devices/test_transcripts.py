"""Replays what `samebuild doctor --probe` printed on real hosts. To add a host, save that text in `transcripts/`."""

import json
import re
from pathlib import Path

import pytest

from orchestrator.devices.listing import list_devices
from orchestrator.devices.transcript import CARD_FACTS, anonymize, transcript
from orchestrator.devices.vendor import make_vendor
from tests.devices.stand_in import KINDS, StandInHost


def replay(host, text):
    """Sets the host up as the text describes it. Returns the cards that are listed, and those that the text expects."""
    outputs, failing, expected = {}, [], []
    for kind, subject, body in re.findall(r"(?ms)^## (\w+) ?([^\n]*)\n?(.*?)(?=^## |^```|\Z)", text):
        if kind == "vendor":
            vendor = make_vendor(subject)
        elif kind == "command":
            outputs[subject] = body
        elif kind == "failure":
            failing.append(list(outputs)[-1])
        elif kind == "file":
            host.write(subject.lstrip("/"), body)
        elif kind == "nodes":
            for line in body.splitlines():
                host.node(line.split()[0].removeprefix("/dev/"))
        elif kind == "cards":
            expected = [json.loads(line) for line in body.splitlines()]
    for tool in {command.split()[0] for command in outputs}:
        own = [command for command in outputs if command.split()[0] == tool]
        host.tool(f"bin/{tool}", {each.partition(" ")[2]: outputs[each] for each in own if each not in failing})
    cards = [{fact: getattr(card, fact) for fact in CARD_FACTS} for card in list_devices(vendor, folder=Path())]
    return cards, expected


@pytest.mark.parametrize("file", sorted(Path(__file__).with_name("transcripts").glob("*.txt")), ids=lambda f: f.stem)
def test_a_real_hosts_cards_are_read(host, file):
    cards, expected = replay(host, file.read_text())
    assert cards
    assert cards == expected


@pytest.mark.parametrize("name", KINDS)
def test_a_transcript_can_be_replayed_on_another_host(host, tmp_path, monkeypatch, name):
    vendor = host.install(name)
    host.cards[1].used_mib = 4321
    host.publish()
    text = anonymize(transcript(vendor, folder=Path()))
    assert not any(card.uuid[4:] in text for card in host.cards)
    assert all(f"{node} crw" in text for node in host.nodes_of(*host.cards))
    cards, expected = replay(StandInHost(tmp_path / "other", monkeypatch), text)
    assert cards == expected
    assert [card["memory_used_mib"] for card in cards] == [2, 4321, 2]


def test_output_that_is_not_understood_is_in_the_transcript(host):
    vendor = host.install("hygon")
    host.publish(first="echo 'a new layout'; echo 'Open mkfd failed' >&2; exit 1")
    text = transcript(vendor, folder=Path())
    assert "## command hy-smi --showpids\na new layout\n## failure\nhy-smi failed with exit code 1: Open mkfd" in text
    assert "## no cards\nhy-smi failed" in text


@pytest.mark.parametrize(
    "line",
    [
        '"PCI Bus": "0000:9f:00.0 --> SN: T6T829 --> OAM ID: 1"',
        '"Serial Number": "T6T829",',
        "    Chassis Serial Number    : T6T829",
        '"Unique ID": "T6T829"',
        "HCU[0]\t: Serial Number: T6T829",
    ],
)
def test_a_serial_number_is_hidden_and_the_layout_kept(line):
    assert anonymize(line) == line.replace("T6T829", "XXXXXX")
