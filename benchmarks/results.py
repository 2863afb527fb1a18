"""The file of results: one row for each job."""

from __future__ import annotations

import json
import os
import platform
import re
from pathlib import Path
from typing import Any

import psutil

from .jobs import Row

Results = dict[str, Row]


def read(path: Path) -> Results:
    return json.loads(path.read_text()) if path.exists() else {}


def record(path: Path, name: str, row: Row) -> None:
    """Put a job's row in the file, in place of any earlier one."""
    rows = read(path) | {name: row}
    lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(rows[key])}" for key in sorted(rows))
    unfinished = path.with_suffix(".partial")
    unfinished.write_text(f"{{\n{lines}\n}}\n")
    unfinished.replace(path)


def rounded(value: Any) -> Any:
    """Give plain numbers, with four decimals at most."""
    if isinstance(value, dict):
        return {key: rounded(item) for key, item in value.items()}
    value = value.item() if hasattr(value, "item") else value
    return round(value, 4) if isinstance(value, float) else value


def machine(device: str) -> str:
    """Describe the hardware."""
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    memory = psutil.virtual_memory().total / 2**30
    host = f"{model[1] if model else platform.machine()}, {os.cpu_count()} cores, {memory:.0f} GiB"
    if device == "cuda":
        import torch

        device = torch.cuda.get_device_name()
    return host if device == "cpu" else f"{host}, {device}"
