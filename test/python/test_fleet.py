"""Fleet's strategy files are read as strategies."""

import importlib.util
import json
import os
import re
import subprocess
import sys
import time
import warnings
from pathlib import Path

import pytest

import autopar
from gpu_doubles import BUILD
from models import Regression, regression_batches
from training import SGD, assert_trains_like_pytorch

# It may name the interpreter of another release of Paddle.
PYTHON = os.environ.get("AUTOPAR_PADDLE_PYTHON", sys.executable)
F16 = {"dtype": "f16", "level": "O1"}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    if not importlib.util.find_spec("paddle"):
        pytest.skip("Paddle is not installed")
    folder = tmp_path_factory.mktemp("fleet")
    script = Path(__file__).with_name("fleet_files.py")
    subprocess.run([PYTHON, script, folder], check=True, capture_output=True)
    return folder


@pytest.fixture
def write(tmp_path):
    def write(text):
        (tmp_path / "fleet.prototxt").write_bytes(text.encode() if isinstance(text, str) else text)
        return tmp_path / "fleet.prototxt"

    return write


def read(path, **options):
    """Returns the strategy, and its warnings as one text."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", autopar.StrategyWarning)
        strategy = autopar.load_fleet_strategy(path, **options)
    return strategy, "\n".join(str(x.message).removeprefix(f"{path}: ") for x in caught)


def test_every_field_is_honoured_or_named(saved):
    outcomes = {}
    for file in saved.glob("*.on"):
        name, (before, said_before) = f"'{file.stem}' (line", read(file.with_suffix(".off"))
        assert name not in said_before
        try:
            after, said = read(file)
        except autopar.Error as error:
            assert name in str(error) and "cannot be honoured" in str(error)
            outcomes[file.stem] = "refused"
            continue
        assert (after != before) != (name in said), file.stem
        outcomes[file.stem] = "warned" if name in said else "honoured"
    assert len(outcomes) > 200

    # These change the mathematics, so a warning would not do.
    changing = r"(amp|dgc|lamb|localsgd|gradient_merge)(_configs\..*)?|lars|asp|qat|a_sync|mode"
    changing += r"|adaptive_localsgd|fp16_allreduce|.*scale_strategy|.*acc_step|downpour.*"
    warned = {name for name, outcome in outcomes.items() if outcome == "warned"}
    assert {x for x in warned if re.fullmatch(changing, x)} == {"amp_configs.use_fp16_guard"}


def test_our_defaults_are_paddles(saved):
    assert read(saved / "untouched.prototxt") == ({}, "")
    strategy, said = read(saved / "defaults.prototxt")
    # In these messages any field that is given counts as switched on.
    sections = "nccl_config|^(build|execution)_strategy|^(lars|qat|adaptive_localsgd)_configs"
    assert strategy == {}
    assert not [x for x in re.findall(r"'(\S+)' \(line", said) if not re.search(sections, x)]


def test_what_scripts_set_is_translated(saved):
    dynamic = {"mesh": "dp=2,pp=2,sharding=2", "sharding": {"stage": 1}, "micro_batches": 2}
    assert read(saved / "dynamic.prototxt") == (dynamic, "")
    static = {
        "mesh": "sharding=2,mp=2",
        "sharding": {"stage": 1},
        "gradient_merge": {"k_steps": 4},
        "amp": F16 | {"decr_ratio": 0.7, "custom_black_list": ["div", "matmul"]},
        "optimizer": {"type": "lamb", "weight_decay": 0.01, "no_decay": ["*.b_0", "*偏置"]},
    }
    assert read(saved / "static.prototxt") == (static, "")
    strategy, said = read(saved / "tuned.prototxt")
    assert strategy == {} and len(said.splitlines()) == 2
    with pytest.raises(autopar.Error, match=r"'a_sync'.*passwd.*no parameter servers") as error:
        read(saved / "servers.prototxt")
    assert "secret" not in str(error.value)


def test_a_model_trains_under_the_file(saved):
    strategy = autopar.load_fleet_strategy(saved / "dynamic.prototxt")
    assert_trains_like_pytorch(Regression(), regression_batches(), **strategy)


@pytest.mark.parametrize(
    ("text", "devices", "mesh", "sharding"),
    [
        ("", 4, "dp=4", None),
        ("hybrid_configs { dp_degree: 1 }", None, "dp=1", None),
        ("hybrid_configs { mp_degree: 2 pp_degree: 0 }", None, "mp=2", None),
        ("hybrid_configs { mp_degree: 2 sep_degree: 2 }", 8, "dp=2,sep=2,mp=2", None),
        ("hybrid_configs { sharding_degree: 8 ep_degree: 4 }", None, "sharding=2,ep=4", {}),
        ("hybrid_configs { sharding_degree: 2 cp_degree: 2 }", None, "sharding=1,sep=2", {}),
        ("hybrid_configs { ep_degree: 2 }", 4, "dp=2,ep=2", None),
        ("hybrid_configs { ep_degree: 2 }", None, "ep=2", None),
        ("sharding: true", None, "sharding=8", {}),
        (
            "sharding: true sharding_configs { stage: 3 sharding_degree: 2 }",
            4,
            "dp=2,sharding=2",
            {"stage": 3},
        ),
        ("sharding: true hybrid_configs { dp_degree: 4 }", None, "dp=4", {}),
        ("sharding: true hybrid_configs { mp_degree: 2 }", 4, "dp=2,mp=2", {}),
        (
            "sharding: true hybrid_configs { dp_degree: 4 } "
            "sharding_configs { sharding_degree: 2 }",
            None,
            "dp=4",
            {"degree": 2},
        ),
        (
            "sharding: true sharding_configs { sharding_degree: 1 dp_degree: 2 "
            "_dp_as_optimizer_sharding: true }",
            None,
            "dp=2",
            {},
        ),
        (
            "tensor_parallel: true tensor_parallel_configs { tensor_parallel_degree: 2 }",
            6,
            "dp=3,mp=2",
            None,
        ),
    ],
)
def test_degrees_give_the_mesh(write, text, devices, mesh, sharding):
    more = {} if sharding is None else {"sharding": {"stage": 1} | sharding}
    assert read(write(text), devices=devices) == ({"mesh": mesh} | more, "")


def test_the_launcher_gives_the_number_of_replicas(write, monkeypatch):
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "6")
    assert read(write("hybrid_configs { mp_degree: 2 }"))[0] == {"mesh": "dp=3,mp=2"}
    with pytest.raises(autopar.Error, match="'sharding_degree' of 8, and mpirun has started 6"):
        read(write("sharding: true"))


@pytest.mark.parametrize(
    ("text", "strategy"),
    [
        ("amp: true", {"amp": F16}),
        (
            "amp: true amp_configs { use_pure_bf16: true }",
            {"amp": {"dtype": "bf16", "level": "O2"}},
        ),
        (
            "amp: true amp_configs { use_dynamic_loss_scaling: false "
            "decr_ratio: 0.800000011920929 }",
            {"amp": F16 | {"use_dynamic_loss_scaling": False}},
        ),
        ("auto: true", {"auto": {}}),
        ("localsgd: true", {"mesh": "dp=1", "communication": {"local_sgd": {}}}),
        (
            "dgc: true dgc_configs { sparsity: [0.9, 0.99] sparsity: 0.999 }",
            {"mesh": "dp=1", "communication": {"dgc": {"sparsity": [0.9, 0.99, 0.999]}}},
        ),
        (
            "fuse_grad_size_in_MB: 4 last_comm_group_size_MB: 0.5",
            {"communication": {"bucket_bytes": 4 << 20, "last_bucket_bytes": 1 << 19}},
        ),
        (
            "recompute: true recompute_configs: < checkpoints: 'layers' '.*'; >",
            {"recompute": {"checkpoints": ["layers.*"]}},
        ),
    ],
)
def test_switches_have_fleets_defaults(write, text, strategy):
    assert read(write(text)) == (strategy, "")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("amp_configs { use_pure_fp16: true }", "'amp_configs.use_pure_fp16' .*: 'amp' is off"),
        ("recompute: true recompute_configs { checkpoints: 'fc_0.tmp_1' }", "temporary variables"),
        ("sharding: true sharding_configs { sharding_degree: 1 }", "'sharding_degree' is 1"),
        ("hierarchical_allreduce_inter_nranks: 8", "the job has fewer ranks"),
    ],
)
def test_what_cannot_apply_is_a_warning(write, text, message):
    strategy, said = read(write(text))
    assert strategy == {} and re.search(message, said)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lars: true\nqat: true", r"'lars' \(line 1\) cannot .*\n'qat' \(line 2\) cannot"),
        ("fp16_allreduce: true", "only under 'amp'"),
        ("build_strategy { reduce_strategy: 2 }", "always add their gradients"),
        ("amp: true dgc: true", "'communication.dgc' cannot be used with 'amp'"),
        ("\nhybrid_configs { mp_degre: 2 }", "line 2: unknown field .* did you mean 'mp_degree'"),
        ("amp: true optimizer { }", "'optimizer' is a key of autopar's"),
        ("amp: true amp: false", "'amp' appears twice"),
        ("amp { }", "expected ':' and a value after 'amp'"),
        ("amp: 2", "'amp' must be true or false, not '2'"),
        ("amp_configs: true", "'amp_configs' is a message"),
        ("amp_configs { incr_ratio: inf }", "finite decimal number"),
        ("amp_configs { custom_white_list: 'exp }", "line 1: Unexpected end of string"),
        ("hybrid_configs { mp_degree: 2", "not the end of the file"),
        ("hybrid_configs { mp_degree: -2 }", "line 1: 'hybrid_configs.mp_degree' must be"),
        ("hybrid_configs { mp_degree: 4294967298 }", "below 2\\^31"),
        ("hybrid_configs { mp_degree: 2048 pp_degree: 2048 }", "limit of 1048576 ranks"),
        ("hybrid_configs { dp_degree: 2 ep_degree: 4 }", "must divide the 2 ranks"),
        (
            "sharding: true hybrid_configs { mp_degree: 2 } sharding_configs { mp_degree: 4 }",
            "is 4, but",
        ),
        ('{"mesh": "dp=2"}', "this is JSON"),
        (b"\x08\x01\x00", "binary"),
    ],
)
def test_a_bad_file_is_refused_by_name(write, text, message):
    with pytest.raises(autopar.Error, match="(?s)fleet.prototxt: .*" + message):
        read(write(text))


@pytest.mark.parametrize(
    ("devices", "message"), [(0, "at least 1"), ("2", "not '2'"), (3, "3 devices")]
)
def test_bad_devices_are_refused(write, devices, message):
    with pytest.raises(autopar.Error, match=message):
        read(write("hybrid_configs { dp_degree: 2 }"), devices=devices)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("amp: true" + " " * (1 << 20), "limit of 1 MiB"),
        ("build_strategy {" + "a {" * 300000, "limit of 256 characters"),
        ("fs_client_param {" + "".join(f"a{n}: 1 " for n in range(90000)) + "}", "89936 more"),
    ],
    ids=["size", "depth", "count"],
)
def test_a_huge_file_is_refused_quickly(write, text, message):
    path, start = write(text), time.process_time()
    with pytest.raises(autopar.Error, match=message):
        read(path)
    assert time.process_time() - start < 3


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_reads_the_same(write, encoding):
    text = "# saved\r\namp: true\r\nhybrid_configs {\r\n  dp_degree: 2\r\n}\r\n"
    assert read(write(text.encode(encoding))) == ({"amp": F16, "mesh": "dp=2"}, "")


@pytest.fixture(scope="module")
def program():
    batch = {name: x.float() for name, x in regression_batches()[0].items()}
    return autopar.from_torch(Regression().float(), batch)


def test_names_of_paddles_lists_without_an_op_are_left_out(write):
    names = 'custom_black_list: ["huber_loss", "log2", "square"]'
    strategy, said = read(write(f"amp: true amp_configs {{ {names} }}"))
    assert strategy["amp"]["custom_black_list"] == ["log"]
    assert "no single op for 'huber_loss', 'square'" in said


def test_the_compiler_knows_the_translation_of_paddles_ops(write, program):
    source = (Path(__file__).parents[2] / "lib/Strategy/Fleet/Precision.cpp").read_text()
    rows = re.findall(r'\{"\w+", ("[^}]+")\}', source.partition("void translateAmp")[0])
    names = [name for row in rows for name in row.replace('"', " ").split()]
    text = f"amp: true amp_configs {{ custom_white_list: {json.dumps(names)} }}"
    assert len(names) > 50
    assert autopar.compile(program, autopar.load_fleet_strategy(write(text)))


@pytest.mark.parametrize(
    ("text", "dtype"),
    [("amp: true", "f16"), ("# ours\namp: { }", "bf16"), ("amp { }", "bf16"), ("AMP: True", "f16")],
)
def test_the_first_field_tells_whose_file_it_is(write, program, text, dtype):
    assert autopar.compile(program, write(text)).report()["strategy"]["amp"]["dtype"] == dtype


def test_a_path_gives_the_warnings_too(write, program):
    with pytest.warns(autopar.StrategyWarning, match="'sync_batch_norm'"):
        autopar.compile(program, write("sync_batch_norm: true"))


def test_the_command_line_adds_what_the_file_lacks(write, program, tmp_path):
    program.save(tmp_path / "model.mlir")
    path = write("gradient_merge: true lamb: true elastic: true hybrid_configs { pp_degree: 1 }")

    def run(*arguments):
        command = [BUILD / "bin/autopar", "compile", "model.mlir", "--strategy", path, "-o", "job"]
        command += ["--report", "-", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)

    result = run("--devices=2", "--set", '{"optimizer": {"lr": 0.5}, "gradient_merge": null}')
    strategy = json.loads(result.stdout)["strategy"]
    assert "'elastic' (line 1) has no effect" in result.stderr
    assert strategy["mesh"] == "dp=2" and "gradient_merge" not in strategy
    assert (
        strategy["optimizer"].items() >= {"type": "lamb", "lr": 0.5, "weight_decay": 0.01}.items()
    )
    assert "--set: unknown key 'ampp'" in run("--set", '{"ampp": null}').stderr
    write("gradient_merge: true")
    assert "add one with --set" in run().stderr
    assert run("--set", json.dumps({"optimizer": SGD})).returncode == 0
