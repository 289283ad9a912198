"""Small models around special functions and triangular systems train, and divide their work."""

import pytest
import torch
import torch.nn.functional as F
from torch import distributions, nn

import autopar
from models import Expression
from training import SGD, assert_trains_like_pytorch, evaluate

WIDTH = 8


def counts(h, y, own):
    """The likelihood of count data, as in models of gene expression."""
    noise = distributions.NegativeBinomial(own.weight[0].exp(), logits=h)
    return -noise.log_prob((y.abs() * 20).round())


def evidence(h, y, own):
    belief = distributions.Dirichlet(F.softplus(h) + 1)
    prior = distributions.Dirichlet(torch.ones_like(h))
    return distributions.kl_divergence(belief, prior) - belief.log_prob(y.softmax(-1))


def correlated_noise(h, y, own):
    scale = own.weight.tril(-1) + torch.diag_embed(h.exp())
    return -distributions.MultivariateNormal(h, scale_tril=scale).log_prob(y)


def probit(h, y, own):
    return -torch.special.log_ndtr(h * y.sign() * 8)


def delta_rule(h, y, own):
    keys = F.normalize(own(h), dim=-1)
    values = torch.linalg.solve_triangular(keys @ keys.mT, h, upper=False, unitriangular=True)
    return (values - y).square()


def linear_dynamics(h, y, own):
    flows = (own.weight * h[..., :1, None] * 3).matrix_exp()
    return ((flows @ h[..., None])[..., 0] - y).square()


def fourier_layer(h, y, own):
    modes, weight = torch.fft.rfft(h), torch.view_as_complex(own.weight.view(4, 4, 2, 2))
    mixed = torch.zeros(modes.shape, dtype=modes.dtype)
    mixed[..., :2] = torch.einsum("bix,iox->box", modes[..., :2], weight)
    return (torch.fft.irfft(mixed) - y).square()


def registration(h, y, own):
    volume = y.view(-1, 1, 2, 4, 4)
    grid = F.affine_grid(h[:, :3, :4] + torch.eye(3, 4), volume.shape, align_corners=False)
    return (F.grid_sample(volume, grid, align_corners=False) - volume).square()


class Model(nn.Module):
    def __init__(self, head):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(6, 32), nn.Tanh(), nn.Linear(32, WIDTH))
        self.own, self.head = nn.Linear(WIDTH, WIDTH, bias=False), head

    def forward(self, x, y):
        return self.head(self.body(x), y, self.own).mean()


def _batches():
    shapes = {"x": (8, 4, 6), "y": (8, 4, WIDTH)}
    return [{k: torch.randn(s, dtype=torch.float64) for k, s in shapes.items()} for _ in range(2)]


@pytest.mark.parametrize(
    "head",
    [
        counts,
        evidence,
        correlated_noise,
        probit,
        delta_rule,
        linear_dynamics,
        fourier_layer,
        registration,
    ],
)
def test_a_model_trains_in_micro_batches_on_a_mesh(head):
    torch.manual_seed(0)
    model, batches = Model(head).double(), _batches()
    program = autopar.from_torch(model, batches[0])
    # A micro-batch is refused unless every op keeps the rows apart.
    assert_trains_like_pytorch(model, batches, program=program, mesh="dp=2,tp=2", micro_batches=2)
    serial, split = (
        autopar.explain(program, {"optimizer": SGD, "mesh": mesh}).report
        for mesh in ("dp=1", "dp=4")
    )
    assert split["programs"][0]["flops"] <= serial["programs"][0]["flops"] / 4


def test_an_ill_conditioned_system_is_solved_as_exactly_as_in_pytorch():
    """The factor is that of a Gaussian process with little noise."""
    torch.manual_seed(0)
    times = torch.linspace(0, 1, 200).double()
    covariance = (-20 * (times[:, None] - times) ** 2).exp() + 1e-5 * torch.eye(200)
    factor = torch.linalg.cholesky(covariance).float()
    model = Expression(lambda a, b: torch.linalg.solve_triangular(a, b, upper=False))
    batch = {"a": factor, "b": factor @ torch.randn(200, 8)}
    exact = model(**{name: x.double() for name, x in batch.items()})
    assert (evaluate(model, batch)["output"] - exact).norm() <= 3 * (model(**batch) - exact).norm()


@pytest.mark.parametrize("rows", [WIDTH, 5])
def test_an_orthogonal_weight_trains(rows):
    """A square one is a matrix exponential, and another a product of reflections."""
    torch.manual_seed(0)
    model = Model(lambda h, y, own: (own(h) - y[..., :rows]).square())
    model.own = nn.utils.parametrizations.orthogonal(nn.Linear(WIDTH, rows))
    assert_trains_like_pytorch(model.double(), _batches(), mesh="dp=2")


@pytest.mark.parametrize("kind", [nn.Embedding, nn.EmbeddingBag])
def test_an_embedding_with_a_max_norm_shortens_the_rows_that_it_reads(kind):
    def head(h, y, own):
        return (own((y[..., 0] * 2).abs().long().clamp(max=5)).view(len(h), -1, WIDTH) - h).square()

    torch.manual_seed(0)
    model = Model(head)
    model.own = kind(9, WIDTH, max_norm=2.5)
    assert_trains_like_pytorch(model.double(), _batches(), mesh="dp=2")
