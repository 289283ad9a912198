"""The IR from which an executable for GPUs is written."""

import json
import subprocess

from gpu_doubles import BUILD


def lower(program, folder, **strategy):
    """The text of the training entry on the first class of ranks."""
    program.save(folder / "program.mlir")
    (folder / "strategy.json").write_text(json.dumps({"target": "cuda", **strategy}))
    command = [BUILD / "bin/autopar-opt", "program.mlir", "--ap-parallelize=strategy=strategy.json"]
    text = subprocess.check_output([*command, "--ap-lower"], cwd=folder, text=True)
    return text.split("ap.entry @train")[1].split("ap.entry @")[0]
