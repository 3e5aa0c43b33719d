"""What each vendor's smi tool prints for some cards. The layouts follow public captures; the values are ours.

Each function returns outputs by a shell pattern for the tool's arguments. The first pattern that matches is used.
"""

import json
from dataclasses import dataclass


@dataclass
class Card:
    index: int
    minor: int
    """Also sets its PCI address and render node, so that neither follows from the index."""
    used_mib: int = 2
    utilization: object = 0
    pids: tuple = ()

    @property
    def pci(self):
        return f"0000:{0x8A + self.minor:02x}:00.0"

    @property
    def uuid(self):
        return f"GPU-{self.minor + 1:x}b1c2d3e-0000-4000-8000-00000000000{self.minor:x}"

    @property
    def wide_pci(self):
        return f"0000{self.pci.upper()}"


def lines(*parts):
    return "".join(f"{line}\n" for part in parts for line in ([part] if isinstance(part, str) else part))


def processes(cards):
    return [(card, pid) for card in cards for pid in card.pids]


def minor_queries(cards, name):
    return {f"-q -i {name(card)}": f"GPU {card.wide_pci}\n    Minor Number      : {card.minor}\n" for card in cards}


def nvidia(cards):
    rows = [
        f"{c.index}, {c.uuid}, {c.wide_pci}, NVIDIA H100, 580.65.06, {c.used_mib}, 81559, {c.utilization}"
        for c in cards
    ]
    return {
        "*--query-gpu=*compute_cap": lines(f"{row}, 9.0" for row in rows),
        "*--query-gpu=*": lines(rows),
        "*--query-compute-apps=*": lines(f"{card.uuid}, {pid}" for card, pid in processes(cards)),
        **minor_queries(cards, lambda card: card.uuid),
    }


def amd(cards):
    listing = {
        f"card{card.index}": {
            "GPU use (%)": str(card.utilization),
            "GPU memory use (%)": "0",
            "PCI Bus": card.pci.upper(),
            "VIS_VRAM Total Used Memory (B)": "0",
            "VRAM Total Memory (B)": str(2**36),
            "VRAM Total Used Memory (B)": str(card.used_mib * 2**20),
            "Card Series": "AMD Instinct MI300X",
        }
        for card in cards
    }
    warning = "WARNING: User is missing the following required groups: render, video."
    return {
        "*--json": "WARNING: a low-power state\n" + json.dumps({**listing, "system": {"Driver version": "6.8.5"}}),
        # These two are amd-smi's.
        "metric *--csv": lines(
            warning,
            "gpu,gfx_activity,vcn_activity,total_vram,used_vram,free_vram",
            (f'{c.index},{c.utilization},"[0, 0]",65536,{c.used_mib},1' for c in cards),
        ),
        "list --csv": lines(warning, "gpu,gpu_bdf,gpu_uuid", (f"{c.index},{c.pci},{c.uuid[4:]}" for c in cards)),
    }


def hygon(cards):
    listing = {
        f"card{card.index}": {
            "Card Series": "BW1000",
            "": "",
            "HCU use (%)": str(card.utilization),
            "PCI Bus": f"{card.pci} --> SN: X{card.index}",
            "vram Total Memory (MiB)": "65520",
            "vram Total Used Memory (MiB)": str(card.used_mib),
        }
        for card in cards
    }
    return {
        "*--json": json.dumps(listing).replace('", "PCI', '""PCI'),
        "--showbus": lines(f"HCU[{card.index}]\t\t: PCI Bus: {card.pci}" for card in cards),
        "--showpids": lines(
            "PID: 7\n\tHCU Index:\n\tVRAM USED(MiB): 0",
            (f"PID: {pid}\n\tHCU Index: ['{card.index}']\n\tVRAM USED(MiB): 1" for card, pid in processes(cards)),
        ),
        "": lines(
            "======= System Management Interface =======",
            "HCU     Temp     VRAM%      HCU%      Mode",
            (f"{c.index}       41.0C    {c.used_mib // 655}%        {c.utilization}%      Normal" for c in cards),
            "============= End of SMI Log ==============",
        ),
    }


def boxed(title, header, cards, rows, process_header, process_row):
    rule = "+" + "-" * 70 + "+"
    body = (line for card in cards for line in (*rows(card), rule))
    running = [process_row(card, pid) for card, pid in processes(cards)] or ["|  No running processes found |"]
    return lines(rule, title, rule, header, rule, body, "", rule, process_header, rule, running, rule)


def metax(cards):
    table = boxed(
        "| MX-SMI 2.2.9      Kernel Mode Driver Version: 3.4.4 |",
        ["| Board       Name | GPU   Persist-M | Bus-id | GPU-Util  sGPU-M |", "| Pwr | Temp | Memory-Usage | State |"],
        cards,
        lambda c: [
            f"| 7     MetaX C500 | {c.index}  Off | {c.pci} | {c.utilization}%   Disabled |",
            f"| 69W / 350W | 50C | {c.used_mib}/65536 MiB | Available |",
        ],
        ["| Process: |", "|  GPU     PID     Process Name     GPU Memory |", "|                  Usage(MiB) |"],
        lambda card, pid: f"|  {card.index}      {pid}     sh -c a | b     60 |",
    )
    return {"": table}


def moore(cards):
    listing = [
        {
            "Index": str(card.index),
            "Product Name": "MTT S5000",
            "GPU UUID": card.uuid[4:],
            "PCI": {"Bus ID": card.wide_pci},
            "FB Memory Usage": {"Total": "81920MiB", "Used": f"{card.used_mib}MiB"},
            "Utilization": {"Gpu": f"{card.utilization}%"},
        }
        for card in cards
    ]
    table = lines(
        "    mthreads-gmi:2.3.2     Driver Version:3.3.5",
        "ID   Name       |PCIe       |%GPU  Mem\n     Device Type   |Width  |Temp\n+------+",
        (
            f"{c.index}    MTT S5000  |{c.wide_pci}  |{c.utilization}%   {c.used_mib}MiB(81920MiB)\n"
            "     Physical  |16x(16x)  |52C\n+------+"
            for c in cards
        ),
        "Processes:\nID   PID       Process name     GPU Memory\n                       Usage\n+------+",
        (f"{card.index}    {pid}      python      1MiB" for card, pid in processes(cards)),
    )
    return {"*--json": json.dumps({"Driver Version": "3.3.5", "Attached GPUs": "8", "GPU": listing}), "": table}


def iluvatar(cards):
    table = boxed(
        "|  IX-ML: 4.3.8     Driver Version: 4.3.8     CUDA Version: 10.2 |",
        ["| GPU  Name | Bus-Id | Clock-SM  Clock-Mem |", "| Fan  Temp | Memory-Usage | GPU-Util  Compute M. |"],
        cards,
        lambda c: [
            f"| {c.index}    Iluvatar BI-V150 | {c.wide_pci} | 1500MHz   1600MHz |",
            f"| 99%  40C | {c.used_mib}MiB / 32768MiB | {c.utilization}%     Default |",
        ],
        ["| Processes:     GPU Memory |", "|  GPU     PID     Process name     Usage(MiB) |"],
        lambda card, pid: f"|  {card.index}     {pid}     python     60 |",
    )
    rows = (f"{c.index}, BI-V150, 32768 MiB, {c.used_mib} MiB, {c.utilization} %, {c.wide_pci}" for c in cards)
    return {"": table, "*--query-gpu=*": lines(rows), **minor_queries(cards, lambda card: card.index)}


def cambricon(cards):
    table = boxed(
        "| CNMON v5.10.13      Driver v5.10.13 |",
        ["| Card  VF  Name   Firmware | Bus-Id | Util   Ecc-Error |", "| Fan   Temp | Memory-Usage | SR-IOV |"],
        cards,
        lambda c: [
            f"| {c.index}     /   MLU590-M9   v1.1.6 | {c.pci.upper()} | {c.utilization}%    N/A |",
            f"| 99%   41C | {c.used_mib} MiB/ 81920 MiB | N/A |",
        ],
        ["| Processes: |", "|  Card  MI  PID     Command Line     MLU Memory Usage |"],
        lambda card, pid: f"|  {card.index}     /   {pid}     python     60 MiB |",
    )
    return {"": table}


def ascend(cards):
    table = boxed(
        "| npu-smi 25.2.1      Version: 25.2.1 |",
        [
            "| NPU   Name | Health | Power(W) |",
            "| Chip  Phy-ID | Bus-Id | AICore(%)  Memory-Usage(MB)  HBM-Usage(MB) |",
        ],
        cards,
        lambda c: [
            f"| {c.index // 2 + 4}     910B1 | OK | 90.1 |",
            f"| {c.index % 2}     {c.index} | {c.pci.upper()} | {c.utilization}   0   / 0   {c.used_mib:<5}/ 65536 |",
        ],
        "| NPU     Chip | Process id | Process name | Process memory(MB) |",
        lambda card, pid: f"| {card.index // 2 + 4}     {card.index % 2} | {pid} | python | 60 |",
    )
    return {"info": table}
