"""The data behind the page's kernel table, which its script sorts, searches and opens."""

from collections.abc import Sequence
from typing import Any

from orchestrator.report.kernel_table import COLUMNS, Concern, KernelRow


def kernel_data(rows: Sequence[KernelRow]) -> dict[str, Any]:
    return {"columns": COLUMNS, "rows": [_row(row) | {"details": list(map(_row, row.details))} for row in rows]}


def _row(row: KernelRow) -> dict[str, Any]:
    # By column, the smallest is the worst: what grew most, and among equals what is largest. Threads are lost instead.
    resources = [[-shift.growth, -(shift.new or 0)] for shift in (row.registers, row.stack_bytes, row.shared_bytes)]
    threads = [row.max_threads.growth, row.max_threads.new or 0]
    return {
        "key": f"{row.name} {row.kind} {row.concern.label}",
        "cells": [cell.replace(" -> ", " → ") for cell in row.cells],
        "order": [[row.name], [-row.count], [row.concern], *resources, threads, [" ".join(row.archs)]],
        "worse": row.concern < Concern.CHANGED,
        "facts": [", ".join(row.what), f"{row.size_bytes} bytes".replace(" -> ", " → "), " ".join(row.archs)],
        "entries": row.entries,
        "files": row.files,
    }
