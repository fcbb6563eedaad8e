"""What a run was made on."""

import argparse
import importlib.metadata
import platform
import re
from pathlib import Path
from typing import Any

import torch

from bench.rows import Row


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda" if torch.cuda.is_available() else "cpu")


def setting(device: str, rows: list[Row]) -> dict[str, Any]:
    packages = [
        "torch",
        *(["triton"] if device == "cuda" else ["llvmlite"]),
        *sorted({peer for row in rows for peer in row.peers} - {"unfold", "by-hand", "arrays"}),
    ]
    processor = (
        re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) if platform.system() == "Linux" else None
    )
    return {
        "device": torch.cuda.get_device_name()
        if device == "cuda"
        else processor[1]
        if processor
        else platform.processor(),
        "threads": torch.get_num_threads(),
        "versions": {name: importlib.metadata.version(name) for name in packages},
    }
