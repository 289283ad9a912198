"""Runs the node tests of the installed `onnx` package, and counts how each ends.

A test is imported with `loss="none"`, compiled for one CPU rank and evaluated. It passes if every
output has the test's shape and type, and its values within the test's own tolerance. If the
importer says that an input must be known at import, as a shape, an axis or a trip count must, that
input becomes an initializer. All other inputs that have elements are fed at run time. A narrow
type, such as float8 or int4, is fed and expected in the type that holds it.
"""

import argparse
import collections
import functools
import multiprocessing
import re
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import torch
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

import autopar

OUTCOMES = ("passed", "refused", "incomparable", "wrong", "crashed")
# These expect one draw of NumPy's generator, or a training mode, which `evaluate` never has.
INCOMPARABLE = re.compile(r"bernoulli|training_dropout|training_mode")
NARROW = re.compile(r"float[468]_|u?int[24]$")


@functools.cache
def load_cases():
    with warnings.catch_warnings(action="ignore"):
        return {case.name: case for case in load_model_tests(kind="node")}


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def get_holder(dtype):
    """The name of the type that autopar holds this one in."""
    if not NARROW.match(dtype.name):
        return dtype.name
    return "bfloat16" if dtype.name.startswith("float") else dtype.name[:-1] + "8"


def as_input(value):
    """DLPack has bfloat16, but NumPy cannot export it."""
    holder = get_holder(value.dtype)
    if holder == "bfloat16":
        return torch.tensor(value.astype(np.float32)).bfloat16()
    return value.astype(holder)


def import_model(model, inputs, path):
    """Returns the program, and the inputs that are left to feed."""
    model, inputs = onnx.ModelProto.FromString(model.SerializeToString()), dict(inputs)
    # A dimension may be symbolic, or left open.
    dims = {
        dim.dim_param or f"{declared.name}:{axis}": np.shape(inputs[declared.name])[axis]
        for declared in model.graph.input
        for axis, dim in enumerate(declared.type.tensor_type.shape.dim)
        if not dim.HasField("dim_value")
    }
    while True:
        path.write_bytes(model.SerializeToString())
        try:
            return autopar.from_onnx(path, dims=dims, loss="none"), inputs
        except autopar.Error as error:
            static = set(re.findall(r"depends on the data in '(.*?)'", str(error))) & set(inputs)
            if not static:
                raise
        for name in sorted(static):
            model.graph.initializer.append(numpy_helper.from_array(inputs.pop(name), name))


def compare(actual, expected, case):
    # `evaluate` gives a scalar as a Python number, which has no type to check.
    if isinstance(actual, torch.Tensor):
        kind = str(actual.dtype).removeprefix("torch.")
        assert kind == get_holder(expected.dtype), f"the type is {kind}, not {expected.dtype}"
        actual = (actual.float() if kind == "bfloat16" else actual).numpy()
    assert np.shape(actual) == expected.shape, f"the shape is {np.shape(actual)}"
    if "float" not in expected.dtype.name:
        np.testing.assert_array_equal(actual, expected.astype(get_holder(expected.dtype)))
        return
    # ONNX's own runner allows bfloat16 two units in the last place.
    rtol = max(case.rtol, 2**-6) if expected.dtype == ml_dtypes.bfloat16 else case.rtol
    np.testing.assert_allclose(np.float64(actual), np.float64(expected), rtol, case.atol)


def check(case, given, expected):
    """Returns why the importer refuses the model, or None. Raises if anything else fails."""
    graph = case.model.graph
    values = {each.name: as_array(x) for each, x in zip(graph.input, given, strict=False)}
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        try:
            program, fed = import_model(case.model, values, Path(folder) / "model.onnx")
        except autopar.Error as error:
            return str(error).split("model.onnx: ")[-1]
        batch = {name: as_input(x) for name, x in fed.items() if x.size > 0}
        with autopar.Trainer(autopar.compile(program), program.weights()) as trainer:
            actual = trainer.evaluate(batch)
    for output, wanted in zip(graph.output, expected, strict=True):
        compare(actual[output.name], np.asarray(as_array(wanted)), case)
    return None


def run_case(name):
    """Returns one of OUTCOMES, and the reason."""
    case = load_cases()[name]
    try:
        for given, expected in case.data_sets:
            if refusal := check(case, given, expected):
                return "refused", refusal
    except AssertionError as error:
        return "incomparable" if INCOMPARABLE.search(name) else "wrong", str(error)
    except Exception as error:
        return "crashed", repr(error)
    return "passed", ""


def get_groups(case):
    """The rows of the summary that a test counts in."""
    yield "all"
    if "_expanded" not in case.name:
        yield "without expanded function bodies"
    values = [as_array(x) for part in case.data_sets[0] for x in part]
    if any(isinstance(x, np.ndarray) and NARROW.match(x.dtype.name) for x in values):
        yield "with narrow types"


def run_cases(names):
    """One worker runs the tests, and is replaced if it dies."""
    context = multiprocessing.get_context("fork")
    worker = ProcessPoolExecutor(1, context)
    for name in names:
        try:
            yield name, *worker.submit(run_case, name).result()
        except BrokenProcessPool:
            yield name, "crashed", "the process died"
            worker = ProcessPoolExecutor(1, context)
    worker.shutdown()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for names")
    parser.add_argument("-v", "--verbose", action="store_true", help="print a line for every test")
    options = parser.parse_args()
    names = sorted(name for name in load_cases() if re.search(options.pattern, name))
    counts = collections.defaultdict(collections.Counter)
    for name, outcome, reason in run_cases(names):
        for group in get_groups(load_cases()[name]):
            counts[group][outcome] += 1
        if options.verbose or outcome in ("wrong", "crashed"):
            print(outcome, name, " ".join(reason.split())[:400], flush=True)
    print(f"onnx {onnx.__version__}")
    for kind, count in sorted(counts.items()):
        print(f"{kind}: {count.total()} tests,", ", ".join(f"{count[o]} {o}" for o in OUTCOMES))


if __name__ == "__main__":
    main()
