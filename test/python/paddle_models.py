"""Whole models in Paddle, each with a loss. paddle_files.py saves them."""

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import nn

WORDS, WIDTH, HEADS = 12, 8, 4


class RmsNorm(nn.Layer):
    def __init__(self):
        super().__init__()
        self.weight = self.create_parameter([WIDTH], default_initializer=nn.initializer.Constant(1))

    def forward(self, x):
        return x * paddle.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * self.weight


def rotate(x):
    width = x.shape[-1]
    rates = 1 / 100 ** (paddle.arange(0, width, 2, dtype="float32") / width)
    angles = paddle.outer(paddle.arange(x.shape[1]).astype("float32"), rates)
    angles = paddle.concat([angles, angles], -1)[None, :, None]
    turned = paddle.concat([-x[..., width // 2 :], x[..., : width // 2]], -1)
    return x * angles.cos() + turned * angles.sin()


class Block(nn.Layer):
    def __init__(self):
        super().__init__()
        self.norms = nn.LayerList([RmsNorm(), RmsNorm()])
        self.q, self.kv = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)
        self.out = nn.Linear(WIDTH, WIDTH, bias_attr=False)
        self.gate, self.up = nn.Linear(WIDTH, 16), nn.Linear(WIDTH, 16)
        self.down = nn.Linear(16, WIDTH)

    def forward(self, x):
        batch, length, _ = x.shape
        y = self.norms[0](x)
        q = rotate(self.q(y).reshape([batch, length, HEADS, 2]))
        k, v = self.kv(y).reshape([batch, length, HEADS // 2, 4]).chunk(2, -1)
        k, v = rotate(k).repeat_interleave(2, 2), v.repeat_interleave(2, 2)
        scores = paddle.matmul(q.transpose([0, 2, 1, 3]), k.transpose([0, 2, 3, 1])) / 2**0.5
        visible = paddle.tril(paddle.ones([length, length])).astype("bool")
        scores = paddle.where(visible, scores, paddle.full_like(scores, -1e9))
        mixed = paddle.matmul(F.softmax(scores), v.transpose([0, 2, 1, 3]))
        x = x + self.out(mixed.transpose([0, 2, 1, 3]).flatten(2))
        y = self.norms[1](x)
        return x + self.down(F.silu(self.gate(y)) * self.up(y))


class Llama(nn.Layer):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(WORDS, WIDTH)
        self.blocks = nn.LayerList([Block(), Block()])
        self.blocks[0].up.weight.stop_gradient = True
        self.norm = RmsNorm()

    def forward(self, ids):
        x = self.words(ids)
        for block in self.blocks:
            x = block(x)
        logits = paddle.matmul(self.norm(x), self.words.weight, transpose_y=True)
        return F.cross_entropy(logits[:, :-1], ids[:, 1:])


class Bert(nn.Layer):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(WORDS, WIDTH, padding_idx=0), nn.Embedding(6, WIDTH)
        layer = nn.TransformerEncoderLayer(WIDTH, 2, 16, dropout=0.25, activation="gelu")
        self.body = nn.TransformerEncoder(layer, 2)
        self.head = nn.Linear(WIDTH, WORDS)

    def forward(self, ids):
        places = paddle.cumsum(paddle.ones_like(ids), 1) - 1
        mask = (ids == 0).astype("float32").unsqueeze([1, 2]) * -1e4
        hidden = self.body(self.words(ids) + self.places(places), mask)
        return F.cross_entropy(self.head(hidden), ids, ignore_index=0)


class Flow(nn.Layer):
    """Branches and loops on a size that is saved as symbolic, and writes a buffer."""

    def __init__(self):
        super().__init__()
        self.words, self.mix = nn.Embedding(WORDS, WIDTH), nn.Linear(WIDTH, WIDTH)
        self.register_buffer("seen", paddle.zeros([WIDTH]))

    def forward(self, ids):
        x = self.words(ids)
        x = x * 2 if ids.shape[0] > 2 else x - 1
        for _ in range(ids.shape[0]):
            x = paddle.tanh(self.mix(x))
        seen = paddle.assign(self.seen + x.detach().mean([0, 1]), self.seen)
        return (x + seen).square().mean()


class Classifier(nn.Layer):
    def __init__(self, name):
        super().__init__()
        self.net = getattr(paddle.vision.models, name)(num_classes=3)

    def forward(self, images, labels):
        logits = self.net(images)
        heads = logits if isinstance(logits, (list, tuple)) else [logits]
        return paddle.add_n([F.cross_entropy(head, labels) for head in heads])


MODELS = {"llama": Llama, "bert": Bert, "flow": Flow}
# The other models of paddle.vision.models take images of any size.
IMAGES = {"LeNet": (1, 28), "alexnet": (3, 224), "googlenet": (3, 224), "inception_v3": (3, 75)}


def make(name):
    """Returns a layer that gives a loss, and its batch."""
    random = np.random.default_rng(0)
    if model := MODELS.get(name):
        return model(), {"ids": random.integers(0, WORDS, (4, 6))}
    channels, side = IMAGES.get(name, (3, 32))
    images = random.standard_normal((2, channels, side, side)).astype("float32")
    return Classifier(name), {"images": images, "labels": np.array([2, 0])}


def save_static(folder):
    """Saves a static program after `minimize`, with the loss and weights of its first step. In
    Paddle 3, it also saves programs with annotations for one mesh, and for two pipeline stages."""
    paddle.enable_static()
    static, x = paddle.static, np.linspace(-1, 1, 16, dtype="float32").reshape(4, 4)
    with static.program_guard(main := static.Program(), startup := static.Program()):
        net = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1D(8), nn.Tanh(), nn.Linear(8, 2))
        hidden = F.dropout(net(static.data("x", [None, 4])), 0.5, training=False)
        loss = hidden.square().mean()
        paddle.optimizer.Momentum(1.0).minimize(loss)
    executor = static.Executor()
    executor.run(startup)
    static.save(main, f"{folder}/static")
    (value,) = executor.run(main, {"x": x}, [loss])
    after = {
        t.name: np.array(static.global_scope().find_var(t.name).get_tensor())
        for t in net.parameters()
    }
    np.savez(f"{folder}/static.npz", x=x, loss=value, **after)
    if not paddle.__version__.startswith("2."):
        save_annotated(f"{folder}/annotated.json", [[0, 1], [2, 3]], [[0, 1], [2, 3]])
        save_annotated(f"{folder}/staged.json", [[0, 1]], [[2, 3]])
    paddle.disable_static()


def save_annotated(path, *ranks):
    dist, static = paddle.distributed, paddle.static
    first, second = (dist.ProcessMesh(own, dim_names=["dp", "mp"]) for own in ranks)
    rows = [dist.Shard(0), dist.Replicate()]
    with static.program_guard(main := static.Program()):
        x = dist.shard_tensor(static.data("x", [8, 4]), first, rows)
        up = dist.shard_tensor(
            paddle.create_parameter([4, 16], "float32", "up"),
            first,
            [dist.Replicate(), dist.Shard(1)],
        )
        down = dist.shard_tensor(
            paddle.create_parameter([16, 4], "float32", "down"),
            second,
            [dist.Replicate(), dist.Shard(0)],
        )
        hidden = dist.reshard(paddle.tanh(x @ up), second, [dist.Shard(0), dist.Shard(1)])
        y = dist.reshard(hidden @ down, second, rows)
        (y * y).sum()
    paddle.save(main, path)
