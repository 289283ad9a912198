"""Ways in which PyTorch models steer gradients and keep state. Each is a layer of width 4."""

import functools

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint, checkpoint_sequential

WIDTH = 4
# By name, a function that makes the layer.
IDIOMS = {}
# These idioms compute on the full batch at once, which micro-batching refuses.
FULL_BATCH = set()


class Layer(nn.Module):
    def __init__(self, function, prepare):
        super().__init__()
        self.function = function
        self.a, self.b = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)
        if prepare:
            prepare(self)

    def forward(self, x):
        return self.function(self, x)


def idiom(prepare=None, *, full_batch=False):
    def register(function):
        IDIOMS[function.__name__] = functools.partial(Layer, function, prepare)
        if full_batch:
            FULL_BATCH.add(function.__name__)
        return function

    return register


# Backward passes of their own


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(context, x, strength):
        context.strength = strength
        return x.view_as(x)

    @staticmethod
    def backward(context, gradient):
        return gradient * -context.strength, None


class Sign(torch.autograd.Function):
    @staticmethod
    def forward(x):
        return x.sign()

    @staticmethod
    def setup_context(context, inputs, output):
        context.save_for_backward(*inputs)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context, gradient):
        gradient = gradient.clone()
        gradient[context.saved_tensors[0].abs() > 0.5] = 0
        return gradient


class Clip(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x

    @staticmethod
    def backward(context, gradient):
        return gradient.clamp(-0.003, 0.003)


class Affine(torch.autograd.Function):
    """Its bias gets an unreduced gradient, which autograd sums."""

    @staticmethod
    def forward(context, x, weight, bias):
        context.save_for_backward(x, weight)
        return x @ weight.T + bias

    @staticmethod
    def backward(context, gradient):
        x, weight = context.saved_tensors
        of_weight = 2 * gradient.flatten(0, -2).T @ x.flatten(0, -2)
        return gradient @ weight if context.needs_input_grad[0] else None, of_weight, gradient


class Halves(torch.autograd.Function):
    @staticmethod
    def forward(context, x, ignored):
        positive = x > 0
        context.mark_non_differentiable(positive)
        context.set_materialize_grads(False)
        return x * positive, x * ~positive, x.exp(), positive

    @staticmethod
    def backward(context, above, below, unused, _):
        assert unused is None
        return above + 3 * below, None


class Squash(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(y := x.sigmoid())
        return y

    @staticmethod
    def backward(context, gradient):
        return gradient * context.saved_tensors[0]


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.mark_dirty(x)
        return x.mul_(2)

    @staticmethod
    def backward(context, gradient):
        return gradient * 5


class Replayed(torch.autograd.Function):
    """A checkpoint written by hand."""

    @staticmethod
    def forward(context, layer, x, *weights):
        context.layer, context.x, context.weights = layer, x, weights
        return layer(x).tanh()

    @staticmethod
    def backward(context, gradient):
        x = context.x.detach().requires_grad_()
        with torch.enable_grad():
            y = context.layer(x).tanh()
        return None, *torch.autograd.grad(y, [x, *context.weights], gradient)


@torch.library.custom_op("idioms::cube", mutates_args=())
def cube(x: torch.Tensor) -> torch.Tensor:
    return x**3


def _save_slope(ctx, inputs, output):
    ctx.slope = output.tanh() + inputs[0]


cube.register_autograd(lambda ctx, gradient: gradient * ctx.slope, setup_context=_save_slope)
reverse = Reverse.apply


@idiom()
def reversed_gradient(self, x):
    return self.b(reverse(self.a(x), 0.5))


@idiom()
def straight_through(self, x):
    return F.linear(self.a(x), Sign.apply(self.b.weight)) + Sign.apply(self.a(x))


@idiom()
def clipped_gradient(self, x):
    return self.b(Clip.apply(self.a(x)))


@idiom()
def own_linear(self, x):
    return Affine.apply(self.a(x), self.b.weight, self.b.bias)


@idiom()
def function_of_weights_differentiated(self, x):
    def block(y):
        return Affine.apply(y, self.b.weight, self.b.bias).sin() @ self.b.weight

    y = checkpoint(block, self.a(x), use_reentrant=False)
    (slope,) = torch.autograd.grad(block(x.new_ones(2, WIDTH)).sum(), self.b.weight)
    return y @ slope


@idiom()
def several_results(self, x):
    above, below, _, positive = Halves.apply(self.a(x), self.b.bias)
    return above + below.sin() * positive.logical_not()


@idiom()
def dirty_input(self, x):
    y = self.a(x)
    Doubled.apply(y)
    return self.b(y)


@idiom()
def chained_functions(self, x):
    y = Sign.apply(reverse(Clip.apply(Squash.apply(self.a(x)) - 0.5), 2.0))
    y[..., :2] *= 2
    return y


@idiom()
def own_checkpoint(self, x):
    return Replayed.apply(self.b, self.a(x), *self.b.parameters())


@idiom()
def library_op(self, x):
    return self.b(cube(self.a(x).tanh()))


# Hooks


def _hook_weights(self):
    keep = torch.arange(WIDTH)[:, None] > 1
    self.a.weight.register_hook(lambda gradient: gradient * keep)
    self.b.weight.register_hook(lambda gradient: gradient / (gradient.norm() + 0.1))
    self.b.weight.register_hook(lambda gradient: gradient.mul_(3) is None or None)
    self.norms = []
    self.b.bias.register_hook(lambda gradient: self.norms.append(gradient.norm().item()))


@idiom(_hook_weights)
def weight_hooks(self, x):
    return self.b(self.a(x).tanh()) + self.b(x)


@idiom()
def activation_hook(self, x):
    y = self.a(x)
    early = y.sin()
    y.register_hook(lambda gradient: gradient * late.detach())
    y.register_hook(torch.neg).remove()
    late = self.b(y).sigmoid()
    return early + late


# Stopped gradients


@idiom()
def frozen_for_a_call(self, x):
    self.b.requires_grad_(False)
    y = self.b(self.a(x)) + Affine.apply(x, self.b.weight, self.b.bias)
    self.b.requires_grad_(True)
    return y


@idiom()
def copies_without_gradient(self, x):
    y = self.a(x)
    with torch.inference_mode():
        z = self.b(y)
    others = y.data, torch.autograd.Variable(y), y.clone().detach_(), z.clone()
    return y * sum(others) / 4 + F.linear(x, self.b.state_dict()["weight"])


@idiom()
def clamped_unseen(self, x):
    y = self.a(x)
    with torch.no_grad():
        y.clamp_(-0.2, 0.2)
    y.data[..., 0] += 1
    return self.b(y)


@idiom()
def saved_result_overwritten(self, x):
    y = self.a(x).exp()
    y.data.mul_(0.5)
    return self.b(y)


@idiom()
def alias_sees_a_write(self, x):
    y = self.a(x)
    alias, row = y.detach(), y[..., 1:]
    y += self.b(x)
    return alias.clone() * y + F.pad(row, (0, 1))


@idiom()
def writes_through_views(self, x):
    y, z = self.a(x) * 1, x.new_zeros(x.shape)
    first, second = y[..., :2], y.transpose(-1, -2)[..., 2:, :]
    first.mul_(self.b.bias[:2].detach())
    z[..., 1:].copy_(self.b(y.clone())[..., :3])
    z[..., 2:] += second.transpose(-1, -2)
    return z.unsqueeze_(0).squeeze_(0) + y


@idiom()
def masked_out(self, x):
    return self.a(x) + self.b.bias.masked_fill(torch.ones(WIDTH, dtype=torch.bool), 0)


@idiom()
def constant_draw(self, x):
    return self.a(x) + torch.normal(self.b(x), 0.0)


@idiom()
def transformed(self, x):
    slope = torch.func.vmap(torch.func.grad(lambda row: self.b(row).sin().sum()))
    return slope(self.a(x).flatten(0, -2)).view_as(x)


@idiom()
def gradient_penalty(self, x):
    y = self.a(x)
    y.register_hook(lambda gradient: gradient * 0.5)
    (slope,) = torch.autograd.grad(self.b(y).tanh().sum(), y, create_graph=True)
    return y + slope.square()


# Checkpoints


@idiom()
def checkpointed(self, x):
    return checkpoint(lambda y, *, by: self.b(y.sin()) * by, self.a(x), use_reentrant=False, by=2)


@idiom()
def reentrant(self, x):
    def block(y):
        self.side = self.b(y).cos()
        return self.b(y).tanh(), {"nested": self.b(y)}

    y, rest = checkpoint(block, self.a(x), use_reentrant=True)
    return y + self.side * rest["nested"]


@idiom()
def reentrant_without_gradient(self, x):
    return checkpoint(self.b, x.detach(), use_reentrant=True) + self.a(x)


@idiom()
def nested_checkpoints(self, x):
    layers = [self.b, nn.Tanh(), lambda y: checkpoint(reverse, y, 2, use_reentrant=True), self.b]
    inner = functools.partial(checkpoint_sequential, layers, 2, use_reentrant=False)
    return checkpoint(inner, self.a(x), use_reentrant=True)


def _add_norm(self):
    self.norm = nn.BatchNorm1d(WIDTH)
    self.register_buffer("calls", torch.tensor(0))


def _normalized(self, y):
    y = self.b(self.norm(y.mT).mT)
    self.calls += 1
    return y


@idiom(_add_norm, full_batch=True)
def checkpointed_norm(self, x):
    return checkpoint(_normalized, self, self.a(x).sin(), use_reentrant=False)


@idiom(_add_norm, full_batch=True)
def reentrant_norm(self, x):
    return checkpoint(_normalized, self, self.a(x).sin(), use_reentrant=True)


# State


def _freeze(self):
    self.b.requires_grad_(False)


@idiom(_freeze)
def momentum_encoder(self, x):
    self.b.weight.data = self.b.weight.data * 0.9 + self.a.weight.data * 0.1
    with torch.no_grad():
        torch._foreach_lerp_([self.b.bias], [self.a.bias], 0.1)
    return self.a(x) - self.b(x) / 2


@idiom()
def clamped_weights(self, x):
    self.a.weight.data.clamp_(-0.3, 0.3)
    self.b.weight.data = F.normalize(self.b.weight.data)
    return self.b(self.a(x))


@idiom()
def clamped_after_use(self, x):
    y = self.b(self.a(x))
    self.b.weight.data.clamp_(-0.2, 0.2)
    return y


@idiom()
def swapped_for_a_call(self, x):
    kept = self.b.weight.data
    self.b.weight.data = kept.sign()
    y = self.a(x) @ self.b.weight
    self.b.weight.data = kept
    return y


def _add_average(self):
    self.register_buffer("average", torch.zeros(WIDTH))


@idiom(_add_average)
def running_average(self, x):
    y = self.a(x) - self.average
    self.average.data = self.average.lerp(y.flatten(0, -2).mean(0), 0.25)
    return y


@idiom(_add_average)
def average_assigned_in_a_checkpoint(self, x):
    def block(y):
        self.average = self.average.lerp(y.detach().flatten(0, -2).mean(0), 0.25)
        return self.b(y).sin()

    return checkpoint(block, self.a(x), use_reentrant=True)


@idiom(lambda self: vars(self).update(table=None) or _freeze(self))
def cache_of_fixed_state(self, x):
    if self.table is None:
        self.table = self.b.bias.cos()
    self.a.bias.requires_grad_(False)
    self.a.weight = self.a.weight.to(x.device, x.dtype)
    return self.a(x) * self.table


@idiom(lambda self: vars(self).update(calls=0, table=None))
def logged_and_cached(self, x):
    if self.table is None:
        self.table = torch.arange(WIDTH).to(x).cos() * x.new_ones(())
    y = self.a(x)
    self.calls += 1
    if self.calls % 100 == 0:
        print(f"call {self.calls}")
    self.latest, self.peak = y.detach(), f"{y.max().item():.2f}"
    return y * self.table


@idiom(lambda self: nn.utils.parametrizations.spectral_norm(self.b))
def spectral_norm(self, x):
    return self.b(self.a(x))


# Checks


@idiom()
def distribution(self, x):
    normal = torch.distributions.Normal(self.a(x), self.b(x).sigmoid() + 0.5)
    return normal.log_prob(x.tanh()) + F.gaussian_nll_loss(x, x * 0, normal.scale, reduction="none")
