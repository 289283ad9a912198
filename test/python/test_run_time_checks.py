"""A batch on which one of PyTorch's ops raises fails the call, and leaves the state as it was."""

import pytest
import torch
import torch.nn.functional as F

import autopar
from models import Expression
from training import SGD, assert_equal_states, assert_same_training, train, train_in_pytorch

ROWS = torch.arange(8.0).reshape(4, 2)
DIVISION = "integer division by zero"
# A function, its message, an operand that it takes, and some that it does not.
CASES = {
    "floor_division": (lambda x: 7 // x, DIVISION, [2, -3], [2, 0]),
    "trunc_division": (lambda x: torch.div(7, x, rounding_mode="trunc"), DIVISION, [2, 3], [0, 1]),
    "remainder": (lambda x: 7 % x, DIVISION, [2, -3], [2, 0]),
    "fmod": (lambda x: x.sum().fmod(x), DIVISION, [2, 3], [2, 0]),
    "probability": (
        lambda x: F.binary_cross_entropy(x, torch.ones(2)),
        r"a probability in binary cross entropy is outside \[0, 1\]",
        [0.0, 1],
        [0.5, 1.5],
        [-0.1, 1],
        [torch.nan, 1],
    ),
    "target": (
        lambda x: F.binary_cross_entropy(torch.full((2,), 0.25), x),
        "a target in binary cross entropy",
        [0.0, 1],
        [-1.0, 1],
    ),
    "bernoulli": (torch.bernoulli, "a probability is outside", [0.0, 1], [0.5, 1.5]),
    "multinomial": (
        lambda x: x.multinomial(1),
        "probabilit.* of multinomial",
        [0.0, 2],
        [0.0, 0],
        [-1.0, 2],
        [torch.nan, 1],
        [torch.inf, 1],
    ),
    "segments": (
        lambda x: torch.segment_reduce(ROWS, "sum", lengths=x),
        "lengths? of segment_reduce",
        [1, 3],
        [1, 2],
        [-1, 5],
    ),
    "put": (lambda x: ROWS.put(x, ROWS[0]), "index 8", [7, -8], [8, 0]),
    "masked_scatter": (
        lambda x: torch.zeros(2).masked_scatter(x, torch.ones(1)),
        "selects more than the source's 1",
        [False, True],
        [True, True],
    ),
    "repeats": (
        lambda x: ROWS[:2].repeat_interleave(x, 0, output_size=3),
        "repeat_interleave",
        [1, 2],
        [1, 1],
        [2, 2],
        [4, -1],
    ),
    "bags": (
        lambda x: F.embedding_bag(torch.arange(3), ROWS, x),
        "offsets? of embedding_bag",
        [0, 2],
        [1, 2],
        [0, 4],
    ),
    "index_add": (lambda x: ROWS.index_add(0, x, ROWS[:2]), "index -1", [3, 3], [0, -1]),
    "index_copy": (lambda x: ROWS.index_copy(0, x, ROWS[:2]), "index -1", [3, 0], [0, -1]),
    "max_unpool": (
        lambda x: F.max_unpool1d(ROWS[:2, :1], x[:, None], 2),
        r"index 2, which is outside \[0, 2\)",
        [1, 0],
        [2, 0],
    ),
}


@pytest.fixture(scope="module")
def all_cases():
    class Cases(torch.nn.Module):
        def forward(self, **batch):
            return {name: CASES[name][0](x) for name, x in batch.items()}

    model, batch = Cases(), {name: torch.tensor(case[2]) for name, case in CASES.items()}
    compiled = autopar.compile(autopar.from_torch(model, batch), {"mesh": "dp=2"})
    with autopar.Trainer(compiled, {}) as trainer:
        yield model, batch, trainer


@pytest.mark.parametrize("name", CASES)
def test_what_pytorch_refuses_is_refused(name, all_cases):
    model, good, trainer = all_cases
    _, message, _, *operands = CASES[name]
    for operand in operands:
        bad = good | {name: torch.tensor(operand)}
        with pytest.raises((RuntimeError, IndexError)):
            model(**bad)
        with pytest.raises(autopar.Error, match=message):
            trainer.evaluate(bad)
    torch.testing.assert_close(torch.as_tensor(trainer.evaluate(good)[name]), model(**good)[name])


def test_matrix_exp_has_a_largest_norm():
    model, batch = Expression(lambda x: x.matrix_exp()), {"x": torch.tensor([[0.0, 65536], [0, 0]])}
    with autopar.Trainer(autopar.compile(autopar.from_torch(model, batch)), {}) as trainer:
        assert trainer.evaluate(batch)["output"].tolist() == [[1, 65536], [0, 1]]
        assert trainer.evaluate({"x": batch["x"] + torch.inf})["output"].isnan().all()
        with pytest.raises(autopar.Error, match="matrix_exp is above 65,536"):
            trainer.evaluate({"x": batch["x"] + 1})


class Head(torch.nn.Linear):
    def forward(self, h, counts):
        chance = (super().forward(h) * 0.1 + 0.5)[:, 0]
        return F.binary_cross_entropy(chance, (1 // counts).double())


@pytest.fixture(scope="module")
def classifier():
    torch.manual_seed(0)
    model = Expression(lambda x, counts, body, head: head(body(x), counts))
    model.body, model.head = torch.nn.Linear(2, 4).double(), Head(4, 1).double()
    batch = {"x": torch.rand(5, 2).double(), "counts": torch.tensor([1, 2, 1, 3, 1])}
    return model, batch, autopar.from_torch(model, batch)


@pytest.mark.parametrize(
    "strategy",
    [
        {"mesh": "dp=2,tp=2", "layouts": {"body.weight": "tp,_"}, "sharding": {"stage": 3}},
        {"mesh": "dp=2", "micro_batches": 2, "recompute": {"modules": ["head"]}},
        {"mesh": "pp=2", "micro_batches": 3, "pipeline": {"cuts": ["head"]}},
    ],
    ids=["zero", "recompute", "pipeline"],
)
def test_a_failed_check_names_its_place_and_changes_nothing(strategy, classifier):
    model, good, program = classifier
    optimizer = SGD | {"momentum": 0.9}
    place = r"test_run_time_checks\.py:\d+ in 'head': "
    far = good["x"].index_fill(0, torch.tensor(4), 1e6)
    bad = {"a probability": {"x": far}, DIVISION: {"counts": torch.tensor([1, 1, 1, 0, 1])}}
    compiled = autopar.compile(program, {"optimizer": optimizer, **strategy})
    with autopar.Trainer(compiled, model.state_dict()) as trainer:
        trainer.step(good)
        before = trainer.state_dict()
        for message, change in bad.items():
            for call in (trainer.step, trainer.evaluate):
                with pytest.raises(autopar.Error, match=place + message):
                    call(good | change)
        assert_equal_states(trainer.state_dict(), before)
        trainer.step(good)
        expected = train_in_pytorch(model, [good] * 2, optimizer).state
        torch.testing.assert_close(trainer.state_dict(), expected)


def test_verify_does_not_hold_its_random_inputs_to_the_checks(classifier):
    assert autopar.verify(classifier[2], {"mesh": "dp=2", "optimizer": SGD})


def _repeated_writes(w, x, at):
    source = w * x
    pooled = F.max_pool1d(source, 2, 1, return_indices=True)
    results = (
        torch.zeros(3, 3).double().scatter(0, at, source),
        torch.zeros(4, 3).double().scatter(1, at, source),
        w[:3].index_put((at[:, 0],), source),
        w[:3].index_put((at, at.flip(1)), source),
        w[:3].index_put((at[:, 0],), source[0, 0]),
        w[:3].index_fill(0, at[:, 0], source[0, 0]),
        w[:3].index_copy(0, at[:, 0], source),
        F.max_unpool1d(*pooled, 2, 1),
    )
    return sum((result + number).square().mean() for number, result in enumerate(results))


@pytest.mark.parametrize(
    "strategy", [{}, {"mesh": "dp=3,tp=2", "layouts": {"w": "_,tp"}}, {"target": "cuda"}], ids=str
)
def test_the_last_of_repeated_writes_wins_and_each_has_a_gradient(strategy, request):
    if "target" in strategy:
        request.getfixturevalue("doubles")
    torch.manual_seed(0)
    model = Expression(_repeated_writes, w=torch.randn(4, 3).double())
    at = torch.tensor([[1, 1, 0], [2, 0, 2], [1, 1, 1], [1, 0, 2]])
    batches = [{"x": torch.randn(4, 3).double(), "at": at}]
    assert_same_training(model, train(model, batches, **strategy), train_in_pytorch(model, batches))


class Strict(torch.nn.Linear):
    """Training takes no negative input, and evaluation none above 5."""

    def forward(self, x):
        torch._assert_async((x >= 0).all() if self.training else (x <= 5).all(), "out of range")
        return super().forward(x).mean()


@pytest.mark.parametrize("strategy", [{}, {"mesh": "dp=2", "micro_batches": 2}])
def test_each_mode_makes_only_its_own_checks(strategy):
    model, low, high = Strict(2, 2), {"x": -torch.ones(4, 2)}, {"x": torch.full((4, 2), 6.0)}
    compiled = autopar.compile(autopar.from_torch(model, high), {"optimizer": SGD, **strategy})
    with autopar.Trainer(compiled, model.state_dict()) as trainer:
        for call, batch in [(trainer.step, low), (trainer.evaluate, high)]:
            with pytest.raises(autopar.Error, match="out of range"):
                call(batch)
        assert_equal_states(trainer.state_dict(), model.state_dict())
        assert trainer.evaluate(low)["loss"] == pytest.approx(model.eval()(**low).item())
        assert trainer.step(high)["loss"] == pytest.approx(model.train()(**high).item())


@pytest.mark.parametrize("rows", [[15.0, 0], [0, 15.0]])
def test_under_local_sgd_one_replicas_failed_check_stops_all(rows):
    def positive(w, x):
        torch._assert_async((w > 0).all(), "not positive")
        return (w * x).mean()

    model, batch = Expression(positive, w=torch.ones(1)), {"x": torch.tensor(rows)}
    strategy = {"mesh": "dp=2", "communication": {"local_sgd": {"k_steps": 8}}}
    compiled = autopar.compile(autopar.from_torch(model, batch), {"optimizer": SGD, **strategy})
    with autopar.Trainer(compiled, model.state_dict()) as trainer:
        trainer.step({"x": torch.zeros(2)})
        trainer.step(batch)
        before = trainer.state_dict()
        with pytest.raises(autopar.Error, match="not positive"):
            trainer.step({"x": torch.ones(2)})
        assert_equal_states(trainer.state_dict(), before)
