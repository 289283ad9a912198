"""Processes that each read only their own rows train as one that reads them all."""

import sys

import pytest
import torch

import autopar
import local_rank
from autopar.local_batches import find_place, joined
from autopar.row_split import RowSplit
from local_rank import collate, make
from own_loop import eager_step
from stack import stack
from test_launchers import needs_mpi, run_at_once


@needs_mpi
def test_a_distributed_sampler_feeds_each_mesh(tmp_path):
    launcher = ["mpirun", "--oversubscribe", "-n", "2"]
    output = run_at_once(tmp_path, [*launcher, sys.executable, local_rank.__file__, tmp_path])
    assert output.count("importing the model") == output.count("ready in")
    model, optimizer = make()
    first = model(**collate([2, 1, 0, 1]))["loss"].item()
    batches = map(collate, [range(4), range(4, 8), range(8, 10)])
    wanted = [eager_step(model, optimizer, batch)["loss"] for batch in batches]
    for rank in range(2):
        report = torch.load(tmp_path / f"rank-{rank}.pt")
        for mesh in local_rank.MESHES:
            place, losses, state, logits, (stale, bad_batch) = report[mesh]
            is_split = mesh is None or "dp=2" in mesh
            assert place == ((rank, 2) if is_split else (0, 1))
            assert losses == pytest.approx(wanted, rel=1e-10)
            torch.testing.assert_close(state, model.state_dict())
            rows = [0, 2, 1] if is_split else [0, 1, 2]
            torch.testing.assert_close(logits, model(**collate(rows))["logits"])
            assert "sync() in every process" in stale
            assert "must map names to tensors" in bad_batch
        losses, state, rows, logits = report["shares"]
        torch.testing.assert_close(logits, model(**collate([0, 2, 1]))["logits"])
        assert (losses, max(rows)) == (pytest.approx(wanted, rel=1e-10), 4)
        torch.testing.assert_close(state, model.state_dict())
        assert report["plain"] == pytest.approx(first)
        assert "shapes [2, 3] and [2, 9]" in report["uneven"]


@pytest.mark.parametrize(
    ("mesh", "positions"),
    [
        ("dp=2,tp=2", [0, 0, 1, 1]),
        ("pp=2,dp=2", [0, 1, 0, 1]),
        ("dp=2,ep=2", [0, 1, 2, 3]),
        ("sharding=2,pp=2,dp=2", [0, 1, 0, 1, 2, 3, 2, 3]),
    ],
)
def test_ranks_have_their_places_on_a_mesh_of_several_axes(mesh, positions):
    places = [find_place(mesh, rank) for rank in range(len(positions))]
    assert places == [(position, max(positions) + 1) for position in positions]


@pytest.mark.parametrize("rows", [2, 7, 23])
@pytest.mark.filterwarnings("ignore::autopar.StrategyWarning")
def test_processes_divide_the_rows_as_the_compiler_does(rows):
    strategy = {"mesh": "sharding=2,dp=3", "shares": {"dp": [5, 1, 2], "fsdp": [2, 3]}}
    programs = stack(batch_size=rows).report(**strategy)["programs"]
    flops = {rank: program["flops"] for program in programs for rank in program["ranks"]}
    wanted = [round(rows * flops[rank] / sum(flops.values())) for rank in range(6)]
    split = RowSplit.of(strategy)
    assert split.deal(rows) == wanted
    assert split.measure(wanted) == rows


def test_a_shared_row_is_told_from_a_part_of_one_row():
    parts = [{"x": (1, 6), "shift": (1, 6)}, {"x": (3, 6), "shift": (1, 6)}]
    assert joined(parts) == {"x": (4, 6), "shift": (1, 6)}


def test_shares_with_experts_and_micro_batches_need_global_batches():
    model = stack(batch_size=8)
    compiled = model.compile(mesh="ep=2", shares={"ep": [3, 1]}, micro_batches=2)
    with pytest.raises(autopar.Error, match="pass global batches, or set micro_batches to 1"):
        autopar.Trainer(compiled, model.model.state_dict(), batches="local")
