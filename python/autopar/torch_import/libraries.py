"""Replaces, while a model is traced, the parts of libraries that no static program can follow."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import torch

from .failures import Refusal
from .flex import with_plain_attention
from .mixtures import is_stock
from .model_recorder import ModelRecorder
from .mrope import with_positions_by_table
from .patching import patched

_SPANS = "_compute_mask_indices"


def _refuse_spans(*_: Any, **__: Any) -> None:
    raise Refusal(
        "SpecAugment draws its masks from NumPy's random generator, which a compiled program "
        "cannot do in each step: set mask_time_prob and mask_feature_prob to 0 in the model's "
        "config, or draw the mask in the data loader, if the model takes 'mask_time_indices'"
    )


@contextlib.contextmanager
def with_static_libraries(model: torch.nn.Module, recorder: ModelRecorder) -> Iterator[None]:
    kinds = {kind for own in set(map(type, model.modules())) for kind in own.__mro__}
    kinds = {kind for kind in kinds if kind.__module__.startswith("transformers.")}
    with contextlib.ExitStack() as undo:
        undo.enter_context(with_plain_attention(recorder))
        undo.enter_context(with_positions_by_table(kinds, recorder))
        for file in {sys.modules.get(kind.__module__) for kind in kinds}:
            if hasattr(file, _SPANS) and is_stock(getattr(file, _SPANS), "models"):
                undo.enter_context(patched(file, _SPANS, _refuse_spans))
        yield
