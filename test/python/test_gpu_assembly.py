"""The PTX of entire models, as NVIDIA's assembler takes it."""

import itertools
import re
import shutil
import statistics
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
import transformers

import autopar
from gpu_doubles import NAMES
from models import MEGATRON, Expression, gpt2, llama, token_batches

PTXAS = shutil.which("ptxas") or shutil.which("/usr/local/cuda/bin/ptxas")
pytestmark = pytest.mark.skipif(not PTXAS, reason="the CUDA toolkit is not installed")

ADAMW = {"type": "adamw", "clip_norm": 1.0}
EXAMPLES = Path(__file__).parents[2] / "examples"


def gpt2_124m():
    with torch.device("meta"):
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=2, attn_pdrop=0))
    ids = torch.zeros(8, 1024, dtype=torch.long)
    return autopar.from_torch(model.train(), {"input_ids": ids, "labels": ids})


def wide_model(width, family="llama"):
    sizes = {"hidden_size": width, "num_attention_heads": width // 128, "num_hidden_layers": 1}
    with torch.device("meta"):
        config = transformers.AutoConfig.for_model(family, **sizes, vocab_size=128257)
        model = transformers.AutoModelForCausalLM.from_config(config)
    ids = torch.zeros(2, 1024, dtype=torch.long)
    return autopar.from_torch(model.train(), {"input_ids": ids, "labels": ids})


MODELS = {
    "llama-4096": (lambda: wide_model(4096), {"amp": {"dtype": "bf16"}}),
    "gpt2-8192": (lambda: wide_model(8192, "gpt2"), {"amp": {"dtype": "bf16"}}),
    "gpt2-124m": (gpt2_124m, {"amp": {"dtype": "bf16", "level": "O2"}}),
    "gpt2": (
        lambda: autopar.from_torch(gpt2(0.1), token_batches()[0]),
        {"amp": {"dtype": "f16"}, "mesh": "dp=2", "sharding": {"stage": 3}},
    ),
    "llama": (
        lambda: autopar.from_torch(llama(), token_batches(True)[0]),
        {"mesh": "tp=2", "layouts": MEGATRON["llama"]},
    ),
    **{
        path.name: (lambda path=path: autopar.load_program(path), {})
        for path in sorted(EXAMPLES.glob("*.mlir"))
    },
}


@pytest.fixture
def compile_ptx(tmp_path, monkeypatch):
    monkeypatch.setenv("AUTOPAR_DUMP_KERNELS", str(tmp_path))

    def run(program, **strategy):
        autopar.compile(program, {"target": "cuda", **strategy})
        return sorted(tmp_path.glob("*.ptx"))

    return run


def assemble(path, architecture):
    command = [PTXAS, "-v", f"-arch={architecture}", path, "-o", f"{path}.{architecture}"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    pattern = r"(\d+) bytes stack frame, (\d+) bytes spill stores.*\n.*Used (\d+) registers"
    return [tuple(map(int, found)) for found in re.findall(pattern, result.stderr)]


@pytest.mark.parametrize("name", MODELS)
def test_every_kernel_assembles_without_spills(name, compile_ptx):
    make, strategy = MODELS[name]
    paths = compile_ptx(make(), optimizer=ADAMW, **strategy)
    kernels = sum(path.read_text().count(".entry") for path in paths)
    assert kernels > 0
    for architecture in ("sm_80", "sm_90", "sm_100"):
        with ThreadPoolExecutor(2) as pool:
            found = pool.map(assemble, paths, [architecture] * len(paths))
            frames, spills, registers = zip(*itertools.chain(*found), strict=True)
        assert len(spills) == kernels
        assert not any(spills), architecture
        # A copy of a batch's array of addresses would be a frame of kilobytes.
        assert max(frames) <= 64, architecture
        # Only the kernels that keep rows in registers may leave an SM fewer than 512 threads.
        assert statistics.median(registers) <= 48, architecture
        assert sum(count > 128 for count in registers) <= kernels / 10, architecture


def ptx_of(compile_ptx, function, *shape, dtype=torch.float32):
    batch = {"x": torch.empty(shape, dtype=dtype, device="meta")}
    paths = compile_ptx(autopar.from_torch(Expression(function), batch))
    return "".join(path.read_text() for path in paths)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_row_is_read_once_in_16_bytes_and_summed_by_shuffles(compile_ptx, dtype):
    ptx = ptx_of(compile_ptx, lambda x: {"y": x.softmax(1)}, 512, 512, dtype=dtype)
    accesses = 512 * dtype.itemsize // (32 * 16)
    assert re.findall(r"ld\.global\S*", ptx) == ["ld.global.nc.v4.b32"] * accesses
    assert re.findall(r"st\.global\S*", ptx) == ["st.global.v4.b32"] * accesses
    assert "shfl.sync" in ptx
    assert "ex2.approx" in ptx
    assert ("cvt.rn.bf16x2.f32" in ptx) == (dtype == torch.bfloat16)


@pytest.mark.parametrize(
    "function, is_approximate",
    [
        (lambda x: x.bfloat16().tanh(), True),
        (lambda x: (x * (1 + x.tanh())).bfloat16(), True),
        (torch.tanh, False),
        (lambda x: (x - x.tanh()).bfloat16(), False),
    ],
    ids=["bf16", "rounded", "f32", "cancelling"],
)
def test_tanh_is_the_hardwares_only_before_16_bits(compile_ptx, function, is_approximate):
    ptx = ptx_of(compile_ptx, lambda x: {"y": function(x)}, 1024)
    assert ("tanh.approx" in ptx) == is_approximate


def test_a_column_sum_has_two_stages_and_no_atomics(compile_ptx):
    ptx = ptx_of(compile_ptx, lambda x: {"y": x.sum(0)}, 8192, 64)
    assert ptx.count(".entry") == 2
    assert not re.search(r"\b(atom|red)\.", ptx)


def test_only_a_huge_tensor_is_counted_in_64_bits(compile_ptx, tmp_path):
    for size, is_wide in ((1 << 10, False), (1 << 17, True)):
        ptx_of(compile_ptx, lambda x: {"y": x[:, None] * x}, size)
        (source,) = tmp_path.glob("*.mlir")
        assert ("index to i64" in source.read_text()) == is_wide
        source.unlink()


def exports(path):
    lines = subprocess.check_output(["nm", "-D", "--defined-only", path], text=True).splitlines()
    return {line.split()[-1].partition("@")[0] for line in lines}


@pytest.mark.parametrize("name", NAMES)
def test_the_real_library_has_every_function_of_its_double(name, doubles):
    folder = Path(PTXAS).resolve().parents[1] / "lib64"
    real = folder / ("stubs/libcuda.so" if name == "libcuda.so.1" else name)
    if not real.exists():
        pytest.skip(f"there is no {real}")
    own = {symbol for symbol in exports(doubles.FOLDER / name) if symbol.startswith(("cu", "nccl"))}
    assert own
    # The runtime looks this one up only in the later releases that have it.
    assert own - {"cublasLtGroupedMatrixLayoutCreate"} <= exports(real)
