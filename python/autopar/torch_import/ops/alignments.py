"""Connectionist temporal classification: a sum over all alignments of labels to frames.

A path has one state in each frame. The states are the labels, with a blank before and after each.
From one frame to the next a path stays, moves on by one state, or skips a blank between unequal
labels. All weights here are logarithms.

The dialect has no loop, so each step of the recursion adds ops. The frames are therefore cut into
chunks that step side by side, and T frames take about 4 sqrt(T) steps. Longer chunks would save few
steps, and the work grows with their length.
"""

import math
from collections.abc import Sequence

from ..primitives import concat, gather, narrow, pad, pick, reduce, reshape, resized, scatter_add
from ..syntax import TensorType
from ..value import Value, binary, broadcast, iota, select, unary
from .gradients import fixed, straight_through
from .indexing import flip
from .registry import lowers

# The weight of what is impossible. Unlike infinities, two of these have a difference.
_NEVER = -1e30


def _shifted(x: Value, dims: Sequence[int], distance: int) -> Value:
    """Moves the elements towards the end of each dimension, and fills with `_NEVER`."""
    is_inside = iota(x.shape, dims[0]) >= distance
    for dim in dims:
        x = narrow(pad(x, dim, distance, 0), dim, 0, x.shape[dim])
        is_inside &= iota(x.shape, dim) >= distance
    return select(is_inside, x, _NEVER)


def _step(x: Value, emitted: Value, skips: Value, dims: Sequence[int]) -> Value:
    """The weights one frame later. A path that moves on does so along all of `dims`."""
    ways = [x, _shifted(x, dims, 1), select(skips, _shifted(x, dims, 2), _NEVER)]
    peak = binary("max", binary("max", ways[0], ways[1]), ways[2])
    first, second, third = (unary("exp", way - peak) for way in ways)
    return unary("log", first + second + third) + peak + emitted


def _cross(x: Value, bands: Value) -> Value:
    """The weights one chunk later. `bands[..., d, s]` is that of going from state s - d to s."""
    rows, states = bands.rank - 2, bands.rank - 1
    sources = iota(bands.shape, states) - iota(bands.shape, rows)
    before = gather(x, [binary("max", sources, 0)], [*range(rows), -1])
    ways = select(sources >= 0, before + bands, _NEVER)
    peak = reduce("max", ways, [rows])
    spread = reshape(peak, resized(ways.shape, rows, 1))
    return unary("log", reduce("sum", unary("exp", ways - spread), [rows])) + peak


def _paths(emitted: Value, skips: Value, start: Value, chunk: int) -> Value:
    """For each frame and state, the weight of all paths that lead there from the state `start`.

    `emitted` is [batch, direction, frame, state], and the other two lack the frames.
    """
    *batch, length, states = emitted.shape
    chunks = length // chunk
    emitted = reshape(emitted, (*batch, chunks, chunk, states))
    frames = [narrow(emitted, 3, frame, 1) for frame in range(chunk)]
    skips = reshape(skips, (*batch, 1, 1, states))

    shape = (*batch, chunks, min(2 * chunk + 1, states), states)
    bands = iota(shape, 3).ne(0).to(emitted.dtype) * _NEVER
    for frame in frames:
        bands = _step(bands, frame, skips, [3, 4])

    starts = [reshape(start, (*batch, 1, states))]
    for number in range(chunks - 1):
        starts.append(_cross(starts[-1], narrow(bands, 2, number, 1)))

    weights = [reshape(concat(starts, 2), frames[0].shape)]
    for frame in frames:
        weights.append(_step(weights[-1], frame, skips, [4]))
    return reshape(concat(weights[1:], 3), (*batch, length, states))


def _both_ways(x: Value) -> Value:
    """`x` and its mirror image, along a new dimension 1."""
    pair = x, flip(x.type, x, range(1, x.rank))
    return concat([reshape(each, (x.shape[0], 1, *x.shape[1:])) for each in pair], 1)


def _emissions(scores: Value, classes: Value, frames: Value, end: Value) -> Value:
    """The weight of each state in each frame. After its last frame, a path waits in state `end`."""
    shape = classes.shape
    padded = pad(scores, 1, 0, shape[1] - scores.shape[1])
    emitted = binary("max", gather(padded, [classes], [0, 1, -1]), _NEVER)
    waiting = iota(shape, 2).ne(broadcast(end, shape, [0])).to(scores.dtype) * _NEVER
    return select(iota(shape, 1) < broadcast(frames, shape, [0]), emitted, waiting)


@lowers("autopar::ctc")
def ctc(
    out: TensorType,
    scores: Value,
    targets: Value,
    frames: Value,
    labels: Value,
    blank: int,
    zeroes: bool,
) -> list[Value]:
    batch, length, _ = scores.shape
    chunk = math.ceil(math.sqrt(length + 1) / 3)
    states = 2 * targets.shape[1] + 1
    # At least one frame follows the last, so all paths end in the last blank.
    shape = batch, (length // chunk + 1) * chunk, states
    state, end = iota((batch, states), 1), labels * 2
    is_label = (state & 1).eq(1) & (state < broadcast(end, state.shape, [0]))
    own = gather(targets, [select(is_label, state / 2, 0)], [0, -1])
    classes = select(is_label, own, blank)

    both = _both_ways(classes)
    skips = both.ne(narrow(pad(both, 2, 2, 0), 2, 0, states))
    first = concat([reshape(x, (batch, 1, 1)) for x in (end * 0, states - 1 - end)], 1)
    start = iota(both.shape, 2).ne(first).to(out.dtype) * _NEVER
    classes = broadcast(classes, shape, [0, 2])
    emitted = _emissions(fixed(scores), classes, frames, end)
    paths = _paths(_both_ways(emitted), skips, start, chunk)
    ahead, behind = (reshape(narrow(paths, 1, way, 1), shape) for way in range(2))

    total = pick(reshape(narrow(ahead, 1, shape[1] - 1, 1), state.shape), end, 1)
    is_impossible = (total < _NEVER / 2) | (labels > frames)
    through = ahead + flip(behind.type, behind, [1, 2]) - emitted
    shares = unary("exp", through - broadcast(total, shape, [0]))
    shares = select(emitted > _NEVER, shares, 0)
    shares, classes = (narrow(x, 1, 0, length) for x in (shares, classes))
    # PyTorch adds the probabilities, a term that the gradient of `log_softmax` takes out again.
    slopes = unary("exp", fixed(scores)) - scatter_add(shares, [classes], [0, 1, -1], scores.shape)
    slopes = select(broadcast(is_impossible, scores.shape, [0]), 0 if zeroes else math.nan, slopes)
    is_present = iota(scores.shape, 1) < broadcast(frames, scores.shape, [0])
    slopes = fixed(select(is_present, slopes, 0))
    losses = select(is_impossible, math.inf, -total)
    return [straight_through(losses, reduce("sum", scores * slopes, [1, 2])), slopes]
