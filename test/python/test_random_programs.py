"""Random programs under random layouts, against PyTorch. They reach the shapes and the mixtures of
ops at which fusion, loop splitting, vector tails and the reuse of memory go wrong.

AUTOPAR_TEST_CASES sets how many there are. A case depends on its seed alone.
"""

import functools
import os

import pytest
import torch

import autopar
from random_programs import RandomProgram

CASES = int(os.environ.get("AUTOPAR_TEST_CASES", "36"))
PROCESSORS = ("", "x86-64", "x86-64-v3")
# Errors are relative to the tensor's largest element, or to 1.
TOLERANCES = {"f64": 1e-11, "f32": 1e-4}
EXPONENTIAL = """
ap.global input @x : tensor<f32>
ap.entry @evaluate {
  %x = ap.read @x : tensor<f32>
  %y = ap.exp %x : tensor<f32>
  ap.output "y", %y : tensor<f32>
}
"""


@functools.cache
def runs_here(processor):
    try:
        compiled = autopar.compile(autopar.Program(EXPONENTIAL), {"cpu_features": processor})
        autopar.Trainer(compiled, {}).close()
    except autopar.Error as error:
        if "unknown processor" in str(error) or "this machine lacks" in str(error):
            return False
        raise
    return True


def compile_program(program, **keys):
    strategy = {
        "mesh": program.mesh,
        "layouts": program.layouts,
        "optimizer": {"type": "sgd", "lr": 1.0},
        **keys,
    }
    print(program, strategy, sep="\n")  # Shown if the case fails.
    return autopar.compile(autopar.Program(str(program)), strategy)


def assert_close(actual, expected, tolerance, name):
    scale = expected.abs().max().clamp(min=1).item()
    torch.testing.assert_close(
        torch.as_tensor(actual, dtype=torch.float64),
        expected,
        rtol=0,
        atol=tolerance * scale,
        msg=lambda message: f"{name}: {message}",
    )


def assert_like_pytorch(program, **keys):
    with autopar.Trainer(compile_program(program, **keys), program.weights) as trainer:
        evaluated, trained = trainer.evaluate(program.batch), trainer.step(program.batch)
        state = trainer.state_dict()

    tolerance = TOLERANCES[program.element]
    for name, expected in program.outputs.items():
        assert_close(evaluated[name], expected, tolerance, f"evaluated {name}")
        assert_close(trained[name], expected, tolerance, f"trained {name}")
    for name, expected in program.written.items():
        assert_close(state[name], expected, tolerance, name)
    for name, parameter in program.parameters.items():
        gradient = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
        assert_close(program.weights[name] - state[name], gradient, tolerance, f"gradient {name}")


@pytest.mark.parametrize("seed", range(CASES))
def test_a_random_program_matches_pytorch(seed):
    processor = PROCESSORS[seed % len(PROCESSORS)]
    assert_like_pytorch(RandomProgram(seed), cpu_features=processor if runs_here(processor) else "")


@pytest.mark.usefixtures("doubles")
@pytest.mark.parametrize("seed", range(CASES))
def test_a_random_program_matches_pytorch_on_a_gpu(seed, monkeypatch):
    monkeypatch.setenv("AUTOPAR_POISON", "1")
    assert_like_pytorch(RandomProgram(seed, meshes=[""]), target="cuda")


@pytest.mark.parametrize("seed", range(4))
def test_compiling_again_gives_the_same_bytes(seed):
    program = RandomProgram(seed)
    assert bytes(compile_program(program)) == bytes(compile_program(program))
