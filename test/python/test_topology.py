"""autopar.Topology. The groups are those of Paddle's own topology test."""

import pickle
import re

import pytest

import autopar
from autopar import Topology


def test_groups_along_one_axis():
    topology = Topology("dp=2,mp=2,pp=2")
    assert topology.groups("dp") == [[0, 4], [1, 5], [2, 6], [3, 7]]
    assert topology.groups("mp") == topology.groups("tp") == [[0, 2], [1, 3], [4, 6], [5, 7]]
    assert topology.ranks_at("mp", 0) == [0, 1, 4, 5]


def test_groups_along_fused_axes():
    topology = Topology.from_degrees(mp=2, sep=2, dp=2, sharding=2, pp=2)
    assert topology.groups("dp+sep") == [
        *([0, 2, 16, 18], [1, 3, 17, 19], [4, 6, 20, 22], [5, 7, 21, 23]),
        *([8, 10, 24, 26], [9, 11, 25, 27], [12, 14, 28, 30], [13, 15, 29, 31]),
    ]
    assert topology.groups("pp+mp") == [
        *([0, 1, 8, 9], [2, 3, 10, 11], [4, 5, 12, 13], [6, 7, 14, 15]),
        *([16, 17, 24, 25], [18, 19, 26, 27], [20, 21, 28, 29], [22, 23, 30, 31]),
    ]


def test_degrees_take_the_default_order():
    topology = Topology.from_degrees(model=4, data=3)
    assert topology.mesh == "dp=3,pp=1,sharding=1,sep=1,tp=4"
    assert topology.names == ("dp", "pp", "sharding", "sep", "tp")
    assert topology.sizes == (3, 1, 1, 1, 4)
    assert (topology.world_size, topology.parallel_mode) == (12, "tensor")


def test_coordinates_go_both_ways_whatever_the_axes_are_called():
    topology = Topology("rank=2,self=3,tp=2")
    assert topology.coordinates(9) == {"rank": 1, "self": 1, "tp": 1}
    assert [topology.rank(**topology.coordinates(rank)) for rank in range(12)] == list(range(12))
    assert topology.with_coordinates(9, rank=0, mp=0) == 2


def test_one_ranks_view():
    topology = Topology("dp=2,pp=3")
    assert topology.index(5, "pipe") == 2
    assert topology.group(5, "pp") == topology.check_group(5) == [3, 4, 5]
    assert topology.first_rank(5, "dp") == 2
    assert topology.check_group(5, "sharding") == list(range(6))
    assert topology.stage(5) == autopar.Stage(
        index=2,
        is_first=False,
        is_last=True,
        previous_rank=4,
        next_rank=3,
        send_next=(5, 3),
        receive_next=(3, 5),
        send_previous=(5, 4),
        receive_previous=(4, 5),
    )


def test_the_empty_mesh_is_one_rank_with_every_role():
    topology = Topology("")
    assert (topology.names, topology.coordinates(0), topology.rank()) == ((), {}, 0)
    assert topology.groups("dp+tp") == [[0]]


def test_a_topology_is_a_value():
    topology = Topology(" dp = 2 ")
    assert repr(topology) == "Topology('dp=2')"
    assert {pickle.loads(pickle.dumps(topology)), topology} == {Topology("dp=2")}
    assert topology != Topology("dp=3")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: Topology("dp"), "expected name=size"),
        (lambda _: Topology({"dp": 2}), "the mesh must be a string"),
        (lambda _: Topology.from_degrees(x=2), "there is no degree 'x'"),
        (lambda _: Topology.from_degrees(dp=2.0), "the degree 'dp' is a whole number"),
        (lambda t: t.groups("tq"), "unknown axis 'tq' in mesh 'dp=2,tp=4'; did you mean 'tp'?"),
        (lambda t: t.groups(["dp", "tp"]), "such as 'dp' or 'dp+sep', must be a string"),
        (lambda t: t.coordinates(8), "has no rank 8; its ranks are 0 to 7"),
        (lambda t: t.stage(2**32), "the rank is 4294967296, which is beyond any mesh"),
        (lambda t: t.ranks_at("tp", -1), "axis 'tp' has no index -1"),
        (lambda t: t.rank(dp=1), "the coordinates lack axis 'tp'"),
        (lambda t: t.rank(dp=1, tp=0, mp=0), "'tp' and 'mp' overlap"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(autopar.Error, match=re.escape(message)):
        call(Topology("dp=2,tp=4"))
