"""Every importer entry's value and gradient, against PyTorch."""

import pytest
import torch

from op_cases import GROUPS
from op_harness import group_error, in_autopar, in_pytorch

# A few roundings of each type. Errors are relative to the tensor's largest finite element.
TOLERANCES = {torch.float64: 1e-11, torch.float32: 4e-6, torch.float16: 4e-3, torch.bfloat16: 3e-2}
# The groups whose code depends on the type: they compute, rather than move.
NUMERIC = ("arithmetic", "functions", "activations", "sums", "matmuls", "layers", "attention")
WINDOWS = ("convolutions", "pools")
FORMULAS = ("special", "wide_special", "matrices")

RUNS = {
    "f64": (torch.float64, None, GROUPS),
    "f64-split": (torch.float64, 0, GROUPS),
    "f64-split-otherwise": (torch.float64, 1, GROUPS),
    "f32": (
        torch.float32,
        None,
        (*NUMERIC, "kinks", "statistics", "losses", "angles", *WINDOWS, *FORMULAS),
    ),
    "bf16-split": (
        torch.bfloat16,
        2,
        (*NUMERIC, "extremes", "writes", "sorts", "convolutions", "special"),
    ),
    "f16": (torch.float16, None, ("arithmetic", "activations", "matmuls", "attention")),
}
# The same on one GPU, which is a double.
RUNS |= {
    f"{run.removesuffix('-split')}-cuda": (RUNS[run][0], None, RUNS[run][2])
    for run in ("f64", "f32", "bf16-split", "f16")
}


@pytest.fixture
def target(request):
    if request.param.endswith("cuda"):
        request.getfixturevalue("doubles")
        return "cuda"
    return "cpu"


def assert_close(actual, expected, tolerance, name):
    if expected.dim() == 0:
        actual = torch.as_tensor(actual, dtype=expected.dtype)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), name
    if not expected.is_floating_point():
        assert torch.equal(actual, expected), name
        return
    scale = expected.double().nan_to_num(0, 0, 0).abs().max().clamp(min=1).item()
    torch.testing.assert_close(
        actual,
        expected,
        rtol=0,
        atol=tolerance * scale,
        equal_nan=True,
        msg=lambda m: f"{name}: {m}",
    )


@pytest.mark.parametrize(
    ("group", "case", "dtype", "seed", "target"),
    [
        pytest.param(group, case, dtype, seed, run, id=f"{run}-{group}-{case}")
        for run, (dtype, seed, groups) in RUNS.items()
        for group in groups
        for case in GROUPS[group]
    ],
    indirect=["target"],
)
def test_case_matches_pytorch(group, case, dtype, seed, target):
    expected, actual = in_pytorch(group, dtype), in_autopar(group, case, dtype, seed, target)
    outputs = [value for name, value in expected.values.items() if name.startswith(f"{case}.")]
    tolerance = max(TOLERANCES.get(t, 0) for t in [dtype, *(value.dtype for value in outputs)])
    for kind in expected._fields:
        for name, tensor in getattr(expected, kind).items():
            if name.startswith(f"{case}."):
                assert_close(getattr(actual, kind)[name], tensor, tolerance, f"{kind} {name}")


@pytest.mark.parametrize(
    ("group", "dtype", "seed", "target"),
    [
        pytest.param(group, dtype, seed, run, id=f"{run}-{group}")
        for run, (dtype, seed, groups) in RUNS.items()
        for group in groups
    ],
    indirect=["target"],
)
def test_cases_also_run_together(group, dtype, seed, target):
    assert group_error(group, dtype, seed, target) is None
