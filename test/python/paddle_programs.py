"""Files that Paddle saved, and programs written by hand in its JSON."""

import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np

import autopar

HERE = Path(__file__).parent
QUIET = {"GLOG_minloglevel": "2", "OMP_NUM_THREADS": "1"}


def run_paddle(*arguments):
    """Returns what a Python program that uses Paddle prints."""
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | QUIET, cwd=HERE, timeout=300
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def saved(folder, version, *names):
    """Returns the first name's prefix. Paddle 3 saves the files now, and those of 2 are stored."""
    if version == 3:
        run_paddle("paddle_files.py", folder, *names)
    else:
        with tarfile.open(HERE.parent / "fixtures" / "paddle-2.6.tar.xz") as archive:
            wanted = [member for member in archive if member.name.split(".")[0] in names]
            archive.extractall(folder, wanted, filter="data")
    return folder / names[0]


def get_batch(prefix):
    reference = np.load(f"{prefix}.npz")
    return {key[3:]: reference[key] for key in reference if key.startswith("in.")}


def load(prefix, **options):
    dims = {f"{name}:0": len(value) for name, value in get_batch(prefix).items()}
    return autopar.from_paddle(prefix, dims=dims, **options)


def step(program, batch, weights=None, **strategy):
    """The loss, the state after a step that subtracts the gradients, and the report."""
    compiled = autopar.compile(program, {"optimizer": {"type": "sgd", "lr": 1.0}, **strategy})
    with autopar.Trainer(compiled, program.weights() if weights is None else weights) as trainer:
        return trainer.step(batch)["loss"], trainer.state_dict(), compiled.report()


def assert_trains_like_paddle(prefix, **strategy):
    reference = np.load(f"{prefix}.npz")
    program = load(prefix, training=prefix.name.endswith("_training"))
    loss, state, report = step(program, get_batch(prefix), **strategy)
    # A family's loss sums hundreds of terms of either sign.
    np.testing.assert_allclose(loss, reference["loss"], rtol=1e-5, atol=1e-4)
    for name, key in json.loads(str(reference["keys"])).items():
        gradient = reference.get(f"grad.{name}", 0)
        if name not in state:
            assert not np.any(gradient), f"{key} has a gradient, but is not in the program"
            continue
        change = reference[f"after.{name}"] - state[name].numpy().astype("float64")
        bound = 2e-5 * max(1, np.abs(gradient).max())
        np.testing.assert_allclose(change, gradient, rtol=1e-4, atol=bound, err_msg=key)
    return report


def encode_attribute(value):
    if isinstance(value, list):
        return {"#": "0.a_array", "D": [encode_attribute(item) for item in value]}
    kinds = {bool: "0.a_bool", int: "0.a_i64", float: "0.a_f64", str: "0.a_str"}
    return {"#": kinds[type(value)], "D": value}


class Pir:
    """Builds a program op by op. Values are numbers, and 0 is an operand that is left out."""

    def __init__(self):
        self.ops, self.count = [], 0

    def op(self, kind, *operands, results=1, **attributes):
        first, self.count = self.count + 1, self.count + results
        self.ops.append(
            {
                "#": kind if "." in kind else f"1.{kind}",
                "I": [{"%": value} for value in operands],
                "O": [{"%": first + number} for number in range(results)],
                "A": [{"N": name, "AT": encode_attribute(x)} for name, x in attributes.items()],
            }
        )
        return first

    def data(self, name, shape, dtype="float32"):
        return self.op("data", name=name, shape=list(shape), dtype=dtype)

    def weight(self, name, shape):
        self.count += 1
        kind = {"#": "0.t_dtensor", "D": [{"#": "0.t_f32"}, list(shape)]}
        result = {"%": self.count, "TT": kind}
        self.ops.append({"#": "p", "A": [0, 1, 1, name], "O": result, "OA": [1, 0, 1]})
        return self.count

    def region(self):
        return {"blocks": [{"args": [], "ops": self.ops}]}

    def save(self, path, version=4):
        program = {"regions": [self.region()]}
        header = {"magic": "pir", "version": version}
        path.write_text(json.dumps({"base_code": header, "program": program}))
        return path
