"""Takes the padding of a batch out of an executable's outputs."""

import itertools
from collections.abc import Callable, Sequence

import torch

from ..errors import Error
from ..local_batches import Shapes, joined, row_inputs

Dimension = tuple[str, int]


def _differences(padded: Shapes, bare: Shapes) -> dict[Dimension, int]:
    return {
        (name, dim): size - bare[name][dim]
        for name, shape in padded.items()
        for dim, size in enumerate(shape)
        if name in bare and size != bare[name][dim]
    }


class Trimmer:
    """An import without the padding shows which dimensions of the outputs follow which inputs."""

    def __init__(self, outputs: Shapes) -> None:
        self.outputs = outputs
        # For each set of padded dimensions, those of the inputs that an output's may follow.
        self._followed: dict[frozenset[Dimension], dict[Dimension, list[Dimension]]] = {}

    def find_shapes(
        self, parts: Sequence[Shapes], padded: Sequence[Shapes], infer: Callable[[Shapes], Shapes]
    ) -> Shapes:
        """The outputs' shapes for the real rows, at the length of the longest part."""
        if not any(self.outputs.values()):
            return {}
        longest = {
            name: tuple(map(max, zip(*(x[name] for x in parts), strict=True))) for name in parts[0]
        }
        bare = joined([{k: (*x[:1], *longest[k][1:]) for k, x in part.items()} for part in parts])
        added = _differences(joined(padded), bare)
        if (followed := self._followed.get(frozenset(added))) is not None:
            amounts = {place: {added[x] for x in sources} for place, sources in followed.items()}
            if all(len(each) == 1 for each in amounts.values()):
                return {
                    name: tuple(
                        n - max(amounts.get((name, dim), {0})) for dim, n in enumerate(shape)
                    )
                    for name, shape in self.outputs.items()
                }
        shapes = infer(bare)
        followed = {
            (name, dim): [x for x, n in added.items() if n == amount and (x[1] == 0) == (dim == 0)]
            for (name, dim), amount in _differences(self.outputs, shapes).items()
        }
        for (name, dim), sources in followed.items():
            if dim == 0 and not sources:
                raise Error(
                    f"the padding cannot be taken out of the output '{name}', whose first "
                    "dimension is not the batch's rows: return it with a row for each sample"
                )
        self._followed[frozenset(added)] = followed
        return shapes


def trim(
    output: torch.Tensor, shape: Sequence[int], parts: Sequence[Shapes], padded: Sequence[Shapes]
) -> torch.Tensor:
    if output.shape[0] != shape[0]:
        name = row_inputs(parts)[0]
        starts = itertools.accumulate((x[name][0] for x in padded), initial=0)
        real = zip(starts, parts, strict=False)
        output = output[[start + row for start, x in real for row in range(x[name][0])]]
    return output[tuple(map(slice, shape))]
