"""What a kit holds. This needs no PyTorch, so a broken installation cannot stop the report."""

import json
from pathlib import Path
from typing import Any

KIT = Path(__file__).resolve().parent
MANIFEST = "examples/contents.json"


def read() -> dict[str, Any]:
    """Returns what compile_cases.py wrote about the `checks` and the `benchmarks`, by name."""
    return json.loads((KIT / MANIFEST).read_text())


def choose_executable(entry: dict[str, Any], capability: int) -> Path | None:
    """Returns the one for the newest architecture that the GPU runs."""
    suitable = [int(key) for key in entry["executables"] if int(key) <= capability]
    return KIT / "examples" / entry["executables"][str(max(suitable))] if suitable else None
