"""How replicas combine their gradients. Local SGD and DGC are stated in PyTorch."""

import copy
import functools

import pytest
import torch
from safetensors.torch import load_file

import autopar
from models import Expression
from stack import Imported, collectives, stack, traffic
from training import SGD, History, assert_equal_states, assert_same_training, train_in_pytorch

ONE_BY_ONE = {"bucket_bytes": 1, "last_bucket_bytes": 1}
SPLIT = {"*.up.weight": "tp,_", "*.down.weight": "_,tp"}


def get_buckets(model, **communication):
    return collectives(model.report(mesh="dp=2", communication=communication), phase="backward")


def test_buckets_hold_every_gradient_once_and_the_last_is_small():
    total = 8 * stack().model.elements
    assert [bucket["bytes"] for bucket in get_buckets(stack())] == [total]
    assert len(get_buckets(stack(), **ONE_BY_ONE)) == len(list(stack().model.parameters()))
    sizes = [b["bytes"] for b in get_buckets(stack(), bucket_bytes=1400, last_bucket_bytes=700)]
    assert (len(sizes), sum(sizes)) == (3, total)
    assert max(sizes) <= 1400
    assert sizes[-1] <= 700


def test_a_bucket_has_one_type_and_no_idle_parameter():
    model = Expression(
        lambda x, a, b, c, frozen: (x * a * frozen * c).sum() + (x.double() * b).sum(),
        b=torch.ones(5, dtype=torch.float64),
        **{name: torch.ones(5) for name in ("a", "c", "frozen", "unused")},
    )
    model.frozen.requires_grad_(False)
    buckets = get_buckets(Imported(model, [{"x": torch.ones(4, 5)}]))
    assert [bucket["bytes"] for bucket in buckets] == [2 * 5 * 4, 5 * 8]


@pytest.mark.parametrize("extra", [{}, {"sharding": {"stage": 2}}, {"micro_batches": 2}])
@pytest.mark.parametrize(("keys", "width"), [({}, 4), ({"fp32_allreduce": False}, 2)])
def test_gradients_travel_in_f32_unless_told_otherwise(keys, width, extra):
    single = stack(width=16, dtype=torch.float32)
    report = single.report(mesh="dp=2", amp={}, communication=keys, **extra)
    assert traffic(report, phase="backward") == width * single.model.elements


@pytest.mark.parametrize(("in_f32", "total"), [(True, 257), (False, 256)])
def test_the_precision_of_a_reduction(in_f32, total):
    model = Expression(lambda x, w: (x @ w).sum(), w=torch.zeros(1, 1))
    history = Imported(model, [{"x": torch.tensor([[256.0], [1.0]])}]).train(
        mesh="dp=2",
        amp={},
        communication={"fp32_allreduce": in_f32},
        optimizer={"type": "sgd", "lr": 1.0},
    )
    assert history.state["w"].item() == -total


def test_a_hierarchy_sends_one_share_across_nodes():
    keys = {"hierarchical_allreduce": True, "ranks_per_machine": 3}
    report, total = stack().report(mesh="dp=6", communication=keys), 8 * stack().model.elements
    kinds = ("reduce_scatter", "all_reduce", "all_gather")
    assert [traffic(report, kind=k, phase="backward") for k in kinds] == [total, total / 3, total]
    history = stack().train(mesh="dp=6", communication=keys)
    assert_same_training(stack().model, history, train_in_pytorch(stack().model, stack().batches))


def test_buckets_rotate_over_the_communicators():
    buckets = get_buckets(stack(), nccl_comm_num=3, ranks_per_machine=1, **ONE_BY_ONE)
    used = [bucket["communicator"] for bucket in buckets]
    assert sorted(used[:3]) == [0, 1, 2]
    assert used[3:] == used[:-3]


def get_shares(models, batch):
    """Each replica's share of a loss that is a mean over the batch."""
    parts = zip(*(batch[name].tensor_split(len(models)) for name in "xy"), strict=True)
    return [m(x, y) * len(x) / len(batch["x"]) for m, (x, y) in zip(models, parts, strict=True)]


def train_with_local_sgd(case, replicas, make_optimizer, k_steps=1, begin_step=1, merge=1):
    models = [copy.deepcopy(case.model) for _ in range(replicas)]
    optimizers, outputs = [make_optimizer(model.parameters()) for model in models], []
    for call, batch in enumerate(case.batches, 1):
        loss = sum(get_shares(models, batch))
        outputs.append({"loss": loss.item()})
        (loss * replicas / merge).backward()
        if call % merge:
            continue
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        since = call // merge - begin_step
        if since <= 0 or since % k_steps == 0:
            for copies in zip(*(model.parameters() for model in models), strict=True):
                mean = torch.stack(copies).mean(0).detach()
                for parameter in copies:
                    parameter.data.copy_(mean)
    states = [model.state_dict() for model in models]
    return History(outputs, {n: torch.stack([s[n] for s in states]).mean(0) for n in states[0]})


@pytest.mark.parametrize(
    ("keys", "replicas", "strategy"),
    [
        ({}, 2, {"mesh": "dp=2"}),
        ({"k_steps": 3, "begin_step": 0}, 3, {"mesh": "dp=3"}),
        ({"k_steps": 2, "begin_step": 3}, 2, {"mesh": "dp=2", "micro_batches": 3}),
        ({"k_steps": 4}, 2, {"mesh": "dp=2,tp=2", "layouts": SPLIT}),
        ({"k_steps": 2, "begin_step": 0}, 2, {"mesh": "dp=2", "gradient_merge": {"k_steps": 2}}),
    ],
)
@pytest.mark.parametrize(
    ("kind", "make", "settings"),
    [("sgd", torch.optim.SGD, {"momentum": 0.8}), ("adamw", torch.optim.AdamW, {})],
    ids=["sgd", "adamw"],
)
def test_local_sgd(kind, make, settings, keys, replicas, strategy):
    settings = {"lr": 0.05, **settings}
    history = stack().train(
        optimizer={"type": kind, **settings}, communication={"local_sgd": keys}, **strategy
    )
    merge = strategy.get("gradient_merge", {}).get("k_steps", 1)
    make = functools.partial(make, **settings)
    expected = train_with_local_sgd(stack(), replicas, make, merge=merge, **keys)
    assert_same_training(stack().model, history, expected)


def test_under_local_sgd_every_replica_has_the_regulariser():
    model = Expression(lambda x, w: (x * w).mean() + w.square(), w=torch.tensor(1.0))
    history = Imported(model, [{"x": torch.tensor([3.0, 5.0])}] * 2).train(
        mesh="dp=2", communication={"local_sgd": {"k_steps": 3, "begin_step": 0}}
    )
    # The replicas' first gradients are 3 + 2 and 5 + 2, which take them to 0.5 and 0.3.
    losses = [(3 * 0.5 + 5 * 0.3) / 2 + (0.5**2 + 0.3**2) / 2]
    assert [step["loss"] for step in history.outputs] == pytest.approx([5, *losses])
    assert history.state["w"].item() == pytest.approx(0.4 - SGD["lr"] * (4 + 2 * 0.4))


APART = {"local_sgd": {"k_steps": 9, "begin_step": 0}}


@pytest.mark.parametrize(
    "strategy", [{"mesh": "dp=3"}, {"mesh": "dp=2,pp=2", "micro_batches": 2}], ids=str
)
def test_local_sgd_gives_out_and_evaluates_the_replicas_mean(strategy, tmp_path):
    case = stack()
    compiled = case.compile(communication=APART, **strategy)
    with autopar.Trainer(compiled, case.model.state_dict()) as trainer:
        for batch in case.batches[:-1]:
            trainer.step(batch)
        mean = copy.deepcopy(case.model)
        mean.load_state_dict(trainer.state_dict())
        loss = trainer.evaluate(case.batches[0])["loss"]
        assert loss == pytest.approx(mean(**case.batches[0]).item(), rel=1e-12)
        trainer.save_weights(tmp_path / "mean.safetensors")
        assert_equal_states(load_file(tmp_path / "mean.safetensors"), mean.state_dict())
        # None of that has brought the replicas together.
        trainer.step(case.batches[-1])
        undisturbed = case.run(compiled)
        assert_equal_states(trainer.state_dict(), undisturbed.state)


def test_local_sgd_evaluates_the_integer_buffers_that_it_gives_out():
    class Pruned(torch.nn.Linear):
        def forward(self, x):
            y = x @ (self.weight * self.mask)
            if self.training:
                self.mask = self.weight.detach().abs() > 0.15
            return (y - x).square().mean()

    torch.manual_seed(0)
    model, batches = Pruned(6, 6), [{"x": torch.randn(4, 6)} for _ in range(4)]
    model.register_buffer("mask", torch.ones(6, 6, dtype=torch.bool))
    strategy = {"mesh": "dp=2", "optimizer": {"type": "adam", "lr": 0.1}, "communication": APART}
    compiled = autopar.compile(autopar.from_torch(model, batches[0]), strategy)
    with autopar.Trainer(compiled, model.state_dict()) as trainer:
        for batch in batches:
            trainer.step(batch)
        model.load_state_dict(trainer.state_dict())
        loss = trainer.evaluate(batches[0])["loss"]
    assert loss == pytest.approx(model.eval()(**batches[0]).item(), rel=1e-5)


def test_under_local_sgd_grad_norm_is_the_replicas_mean():
    model = Expression(lambda x, w: (x * w).mean(), w=torch.tensor(1.0))
    history = Imported(model, [{"x": torch.tensor([3.0, -5.0])}]).train(
        mesh="dp=2", communication=APART, optimizer={**SGD, "clip_norm": 1}
    )
    assert history.outputs[0]["grad_norm"] == pytest.approx(4)


class Branching(torch.nn.Module):
    """The gradients of its weights branch, and pass through matmuls, on their way from the loss."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.first = torch.nn.utils.parametrizations.weight_norm(torch.nn.Linear(4, 6))
        self.low, self.high = (torch.nn.Parameter(torch.randn(s) / 2) for s in [(6, 2), (2, 4)])

    def forward(self, x, y):
        weight = self.low @ self.high
        return (self.first(x).tanh() @ (weight * weight.sigmoid()) - y).square().mean()


@pytest.fixture(scope="module")
def branching():
    model = Branching().double()
    return Imported(model, [{name: torch.randn(6, 4).double() for name in "xy"} for _ in range(4)])


@pytest.mark.parametrize(
    "strategy",
    [
        {},
        {"mesh": "dp=2,tp=2", "layouts": {"low": "_,tp", "*.original1": "_,tp"}},
        {"micro_batches": 2, "recompute": {"modules": ["first"]}},
        {"gradient_merge": {"k_steps": 2}},
    ],
    ids=str,
)
def test_under_local_sgd_a_gradient_that_branches_stays_with_its_replica(branching, strategy):
    compiled = branching.compile(communication=APART, **{"mesh": "dp=2", **strategy})
    merge = strategy.get("gradient_merge", {}).get("k_steps", 1)
    make = functools.partial(torch.optim.SGD, lr=SGD["lr"])
    expected = train_with_local_sgd(branching, 2, make, merge=merge, **APART["local_sgd"])
    assert_same_training(branching.model, branching.run(compiled), expected)
    assert traffic(compiled.report(), phase="backward", axes=["dp"]) == 0


@pytest.mark.parametrize("extra", [{}, {"recompute": {"modules": ["blocks"]}}], ids=str)
def test_under_local_sgd_batch_statistics_stay_those_of_all_replicas(extra):
    """With an average after every step, plain SGD is the serial one."""
    model = copy.deepcopy(stack().model)
    model.blocks.insert(0, torch.nn.BatchNorm1d(6).double())
    model.blocks.insert(2, torch.nn.BatchNorm1d(6).double())
    batches = stack().batches[:3]
    history = Imported(model, batches).train(mesh="dp=2", communication={"local_sgd": {}}, **extra)
    assert_same_training(model, history, train_in_pytorch(model, batches))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: (x @ w).square().mean() + w.square().sum(),
        lambda x, w: (x @ w).square().mean().sqrt(),
    ],
    ids=["penalty", "late_factor"],
)
def test_micro_batches_do_not_change_local_sgd(function):
    torch.manual_seed(0)
    model = Expression(function, w=torch.randn(3, 3)).double()
    case = Imported(model, [{"x": torch.randn(6, 3, dtype=torch.float64)} for _ in range(3)])
    strategy = {"mesh": "dp=2", "communication": {"local_sgd": {"k_steps": 2, "begin_step": 0}}}
    assert_same_training(model, case.train(micro_batches=3, **strategy), case.train(**strategy))


def test_a_gradient_may_feed_two_reductions(monkeypatch):
    """The clip norm needs its sum over all ranks, and the update its sum over `sep` alone."""
    torch.manual_seed(0)
    model = Expression(
        lambda x, u, v: ((x @ u).tanh() @ v).square().mean(),
        u=torch.randn(4, 4),
        v=torch.randn(4, 4),
    ).double()
    case = Imported(model, [{"x": torch.randn(5, 3, 4, dtype=torch.float64)} for _ in range(20)])
    strategy = {
        "optimizer": {**SGD, "clip_norm": 1.0},
        "micro_batches": 2,
        "communication": {"local_sgd": {"k_steps": 2}},
    }
    monkeypatch.setenv("AUTOPAR_POISON", "1")
    history = case.train(mesh="sep=2,dp=2", **strategy)
    assert_same_training(model, history, case.train(mesh="dp=2", **strategy))


def test_local_sgd_sends_the_weights_once_in_k_steps():
    report = stack().report(mesh="dp=2", communication={"local_sgd": {"k_steps": 4}})
    assert traffic(report) == 8 + 8 * stack().model.elements / 4


MOMENTUM = {**SGD, "momentum": 0.5}
FEWEST_ELEMENTS = 16384


@pytest.fixture(scope="module")
def large():
    """`w` is just large enough to be compressed, and `v` just too small."""
    torch.manual_seed(0)
    model = Expression(
        lambda x, y, w, v: ((x @ w).tanh() @ v - y).square().mean(),
        w=torch.randn(128, 128) / 12,
        v=torch.randn(128, 127) / 12,
    )
    return Imported(model, [{"x": torch.randn(5, 128), "y": torch.randn(5, 127)} for _ in range(6)])


def train_with_dgc(case, replicas, sparsities, decay):
    """`sparsities` has an entry for each step, None where the step is dense."""
    model, outputs = copy.deepcopy(case.model), []
    parameters = list(model.parameters())
    velocities, held = ([torch.zeros(replicas, p.numel()) for p in parameters] for _ in range(2))
    for batch, sparsity in zip(case.batches, sparsities, strict=True):
        shares = get_shares([lambda x, y: model(x=x, y=y)] * replicas, batch)
        outputs.append({"loss": sum(shares).item()})
        partials = zip(*(torch.autograd.grad(share, parameters) for share in shares), strict=True)
        for parameter, partial, velocity, rest in zip(
            parameters, partials, velocities, held, strict=True
        ):
            weight = parameter.data.view(-1)
            velocity *= MOMENTUM["momentum"]
            velocity += torch.stack(partial).flatten(1) + decay * weight / replicas
            sent = velocity
            if sparsity is not None and len(weight) >= FEWEST_ELEMENTS:
                rest += velocity
                top = rest.abs().topk(round(len(weight) * (1 - sparsity))).indices
                sent = torch.zeros_like(rest).scatter(1, top, rest.gather(1, top))
                rest.scatter_(1, top, 0)
                velocity.scatter_(1, top, 0)
            weight -= MOMENTUM["lr"] * sent.sum(0)
    return History(outputs, model.state_dict())


RAMP = {"sparsity": [0.9, 0.99], "rampup_begin_step": 1, "rampup_step": 4}


@pytest.mark.parametrize(
    ("keys", "sparsities", "decay", "replicas", "strategy"),
    [
        ({}, [0.999] * 6, 0, 2, {"mesh": "dp=2"}),
        ({}, [0.999] * 6, 0, 1, {"mesh": "dp=1"}),
        ({"sparsity": [0]}, [0] * 6, 0, 2, {"mesh": "dp=2"}),
        (RAMP, [None, 0.9, 0.9, 0.99, 0.99, 0.99], 0.01, 3, {"mesh": "dp=3"}),
        ({"rampup_begin_step": 3}, [None] * 3 + [0.999] * 3, 0, 2, {"mesh": "dp=2"}),
        ({}, [0.999] * 6, 0.01, 2, {"mesh": "dp=2", "micro_batches": 2}),
        ({}, [0.999] * 6, 0.01, 2, {"mesh": "dp=2,tp=2", "layouts": {"w": "_,tp"}}),
    ],
)
def test_dgc(large, keys, sparsities, decay, replicas, strategy):
    optimizer = {**MOMENTUM, "weight_decay": decay}
    history = large.train(optimizer=optimizer, communication={"dgc": keys}, **strategy)
    assert_same_training(large.model, history, train_with_dgc(large, replicas, sparsities, decay))


def test_dgc_compresses_each_replicas_partial_sum_of_a_gradient_that_branches(large):
    def loss(x, y, w, v):
        return ((x @ (12 * w / w.norm())).tanh() @ v - y).square().mean()

    case = Imported(Expression(loss, **large.model.state_dict()), large.batches[:2])
    history = case.train(mesh="dp=2", optimizer=MOMENTUM, communication={"dgc": {}})
    assert_same_training(case.model, history, train_with_dgc(case, 2, [0.999] * 2, 0))


def test_dgc_reports_the_traffic_after_its_ramp(large):
    report = large.report(mesh="dp=2", optimizer=MOMENTUM, communication={"dgc": RAMP})
    # Each of two replicas sends a value and a position for 1% of `w`.
    assert traffic(report, kind="all_gather") == 2 * (4 + 4) * round(FEWEST_ELEMENTS / 100)
    assert traffic(report, kind="all_reduce") == 4 + 4 * large.model.v.numel()
