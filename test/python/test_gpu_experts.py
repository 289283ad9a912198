"""Mixtures of experts on the doubles, with cuBLASLt's grouped matmul and without it."""

import math
from dataclasses import dataclass, replace

import pytest
import torch

import autopar
from test_balance_loss import mixture
from test_gpu_assembly import PTXAS, assemble
from test_gpu_training import BF16, Job, assert_as_exact_as_amp, needs_mpi
from training import SGD, assert_equal_states, assert_same_training, train

pytestmark = pytest.mark.usefixtures("doubles")

CHOICES = 3


@dataclass(frozen=True)
class Layer:
    """A classifier around one `ap.experts`, whose choices are an input."""

    letters: str = "egfh,eof"
    has_bias: bool = False
    h: int = 16
    g: int = 2
    f: int = 8
    o: int = 24
    e: int = 5
    t: int = 44
    dtype: str = "f32"
    frozen: tuple = ()

    @property
    def classes(self):
        return self.o if "," in self.letters else self.f

    @property
    def shapes(self):
        up, _, down = self.letters.partition(",")
        own = {"mix": "hh", "up": up, "bias": up.replace("h", "") * self.has_bias, "down": down}
        shapes = {name: [getattr(self, x) for x in dims] for name, dims in own.items() if dims}
        return shapes | {"router": [CHOICES, self.h]}

    def state_dict(self):
        generator = torch.Generator().manual_seed(0)
        dtype = torch.float64 if self.dtype == "f64" else torch.float32
        return {
            name: torch.randn(shape, generator=generator, dtype=dtype) / math.sqrt(self.h)
            for name, shape in self.shapes.items()
        }

    def batches(self):
        """The routing is random, then leaves experts idle, and then is all one expert's."""
        generator = torch.Generator().manual_seed(1)
        choices = torch.randint(self.e, (self.t, CHOICES), generator=generator)
        x = torch.randn(self.t, self.h, generator=generator).to(self.state_dict()["up"].dtype)
        labels = torch.randint(self.classes, (self.t,), generator=generator)
        routings = (
            choices,
            choices // 2 * 2,
            torch.full_like(choices, self.e - 1),
            choices.flip(0),
        )
        return [{"x": x, "choices": routing, "labels": labels} for routing in routings]

    def program(self, folder):
        def tensor(*shape, dtype=self.dtype):
            return f"tensor<{''.join(f'{size}x' for size in shape)}{dtype}>"

        types = {name: tensor(*shape) for name, shape in self.shapes.items()}
        inputs = {"x": tensor(self.t, self.h), "choices": tensor(self.t, CHOICES, dtype="i64")}
        inputs["labels"] = tensor(self.t, dtype="i64")
        kinds = dict.fromkeys(inputs, "input") | dict.fromkeys(types, "parameter")
        kinds |= dict.fromkeys(self.frozen, "frozen")
        extras = [name for name in ("bias", "down") if name in types]
        types |= inputs
        weights, logits, scalar = tensor(self.t, CHOICES), tensor(self.t, self.classes), tensor()
        operands = [*(types[name] for name in ("x", "up", *extras, "choices")), weights]
        lines = [f"ap.global {kind} @{name} : {types[name]}" for name, kind in kinds.items()]
        lines += ["ap.entry @train {", *(f"%{x} = ap.read @{x} : {types[x]}" for x in kinds)]
        lines += [
            f"%tokens = ap.linear %x, %mix : ({types['x']}, {types['mix']}) -> {types['x']}",
            f"%weights = ap.linear %x, %router : ({types['x']}, {types['router']}) -> {weights}",
            f'%y = ap.experts "{self.letters}" %tokens, %up',
            *(f"{name}(%{name})" for name in extras),
            f"by %choices, %weights : ({', '.join(operands)}) -> {logits} {{",
            f"^bb0({', '.join(f'%a{i}: {scalar}' for i in range(self.g))}):",
            f"%b0 = ap.silu %a0 : {scalar}",
            *(f"%b{i} = ap.mul %b{i - 1}, %a{i} : {scalar}" for i in range(1, self.g)),
            f"ap.yield %b{self.g - 1} : {scalar} }}",
            f"%loss = ap.cross_entropy mean %y, %labels : ({logits}, {types['labels']})",
            f"-> {scalar}",
            f'ap.output "loss", %loss : {scalar} }}',
        ]
        (folder / "layer.mlir").write_text("\n".join(lines))
        return autopar.load_program(folder / "layer.mlir")


ROUNDS = {"experts": {"capacity": 50}}
LAYERS = {
    "interleaved": (Layer("ehfg,efo", has_bias=True, f=136), ROUNDS),
    "odd": (Layer("efgh,eof", has_bias=True, h=7, g=3, f=6, o=5, dtype="f64"), ROUNDS),
    "no-down": (Layer("ehgf", g=1, frozen=("mix",)), ROUNDS | {"micro_batches": 2}),
    "frozen": (Layer(frozen=("up", "down", "router")), {}),
    "micro-batches": (Layer("ehgf,efo"), ROUNDS | {"micro_batches": 2}),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_gpu_trains_experts_like_the_cpu(name, tmp_path, monkeypatch):
    monkeypatch.setenv("AUTOPAR_POISON", "1")
    layer, strategy = LAYERS[name]
    batches, program = layer.batches(), layer.program(tmp_path)
    actual = train(layer, batches, program=program, target="cuda", **strategy)
    assert_same_training(layer, actual, train(layer, batches, program=program))


def count_during_last_step(doubles, layer, compiled, batches):
    names = ("graphLaunches", "hostWaits", "cublasLtMatmul")
    with autopar.Trainer(compiled, layer.state_dict()) as trainer:
        for batch in batches:
            before = [doubles.count(name) for name in names]
            trainer.step(batch)
        counts = [doubles.count(name) - old for name, old in zip(names, before, strict=True)]
        return counts, trainer.state_dict()


def test_only_the_grouped_matmul_lets_a_step_be_a_graph(tmp_path, doubles, monkeypatch, capfd):
    monkeypatch.setenv("AUTOPAR_POISON", "1")
    layer = Layer("ehfg,eof", has_bias=True)
    batches, program = layer.batches(), layer.program(tmp_path)
    compiled = autopar.compile(program, {"target": "cuda", "optimizer": SGD, **BF16, **ROUNDS})
    actual = train(layer, batches, program=program, target="cuda", **BF16, **ROUNDS)
    assert_as_exact_as_amp(layer, actual, batches, program)

    (graphs, waits, matmuls), grouped = count_during_last_step(
        doubles, layer, compiled, batches[:3]
    )
    assert graphs > 0
    assert matmuls == 0
    assert not capfd.readouterr().err

    monkeypatch.setenv("AUTOPAR_DOUBLE_CUBLAS", "130100")
    counts, apart = count_during_last_step(doubles, layer, compiled, batches[:3])
    # One wait for each op. The one busy expert has 7 matmuls in each of 3 rounds, beside 4 others.
    assert counts == [0, waits + 2, 7 * 3 + 4]
    assert capfd.readouterr().err.count("needs cuBLAS 13.4, and this is 13.1") == 1
    assert_equal_states(apart, grouped)

    monkeypatch.setenv("AUTOPAR_GROUPED_MATMUL", "0")
    monkeypatch.delenv("AUTOPAR_DOUBLE_CUBLAS")
    assert count_during_last_step(doubles, layer, compiled, batches[:3])[0] == counts
    assert not capfd.readouterr().err


@needs_mpi
@pytest.mark.parametrize(
    ("layer", "strategy", "warnings"),
    [
        (Layer(), {"mesh": "ep=2", "micro_batches": 2, "experts": {"capacity": 25}}, 0),
        # Only the rank with 8 of the 15 columns could capture its step.
        (Layer(f=15), {"mesh": "tp=2", "layouts": {"up": "_,_,tp,_", "down": "_,_,tp"}}, 1),
    ],
    ids=["ep", "uneven-tp"],
)
def test_ranks_divide_the_experts(layer, strategy, warnings, tmp_path, doubles):
    job = Job(tmp_path, layer, doubles, layer.batches(), layer.program(tmp_path))
    result = job.run(job.compile({"optimizer": SGD, **BF16, **strategy}))
    assert_as_exact_as_amp(layer, job.read(result), layer.batches(), job.program)
    assert result.stderr.count("multiples of 16 bytes") == warnings


@needs_mpi
def test_a_sweep_gives_the_exact_balance_loss_and_the_log_has_the_loads(tmp_path, doubles):
    case = mixture(bias_rate=0.02)
    strategy = {"optimizer": SGD, "experts": {"return_load": True}}
    job = Job(tmp_path, case.model, doubles, case.batches, case.program)
    actual = job.train(strategy | {"mesh": "ep=2", "micro_batches": 2})
    expected = case.train(**strategy)
    for step, serial in zip(actual.outputs, expected.outputs, strict=True):
        for name in ("expert_load.layers.0", "expert_load.layers.1"):
            assert step.pop(name) == serial.pop(name).tolist()
    assert_same_training(case.model, actual, expected)


LARGE = Layer("ehfg,efo", has_bias=True, h=2048, f=768, o=2048, e=128, t=65536)


def explain(layer, folder, **strategy):
    (folder / "h100.json").write_text(
        '{"machines": 1, "devices_per_machine": 8, "intra_link": {"bandwidth": 450}, "device": '
        '{"type": "GPU", "memory": 80, "sp_gflops": 67000, "hp_gflops": 989000, '
        '"memory_bandwidth": 3350}}'
    )
    strategy |= {"target": "cuda", "cluster": str(folder / "h100.json"), "optimizer": SGD}
    return autopar.explain(layer.program(folder), strategy | BF16).report


def test_the_capacity_sets_the_memory_and_empty_rounds_cost_little(tmp_path):
    rows = LARGE.t * CHOICES
    one, six = (
        explain(LARGE, tmp_path, mesh="ep=8", experts={"capacity": rows // n}) for n in (1, 6)
    )
    row_bytes = 2 * (LARGE.h + 3 * LARGE.f + LARGE.o)
    saved = one["programs"][0]["peak_bytes"] - six["programs"][0]["peak_bytes"]
    assert saved == pytest.approx(rows * 5 / 6 * row_bytes, rel=1e-3)
    assert one["programs"][0]["flops"] == six["programs"][0]["flops"]
    assert 1 < six["predicted_step_seconds"] / one["predicted_step_seconds"] < 1.1


def test_too_many_rounds_are_refused(tmp_path):
    with pytest.raises(autopar.Error, match=r"take 1967 rounds.* is 256; set it to at least 768"):
        explain(LARGE, tmp_path, experts={"capacity": 100})


@pytest.mark.skipif(not PTXAS, reason="the CUDA toolkit is not installed")
def test_the_kernels_assemble_without_spills(tmp_path, monkeypatch):
    monkeypatch.setenv("AUTOPAR_DUMP_KERNELS", str(tmp_path))
    strategy = {"target": "cuda", "optimizer": SGD, **BF16, "experts": {"capacity": 65536}}
    autopar.compile(replace(LARGE, frozen=("mix",)).program(tmp_path), strategy)
    for architecture in ("sm_80", "sm_90", "sm_100"):
        found = [x for path in tmp_path.glob("*.ptx") for x in assemble(path, architecture)]
        assert {(frame, spills) for frame, spills, _ in found} == {(0, 0)}
