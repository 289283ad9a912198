"""Finds where a model asks for f32, so that `amp` can leave those ops alone as autocast would."""

import contextlib
import functools
import itertools
import sys
import traceback
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import torch

from .dispatch import Op
from .patching import patched
from .tape import now

is_autocast_enabled = torch.is_autocast_enabled

# Autocast has a rule for these, but it is not f32: they run in 16 bits, or in their widest
# operand's type. Our norms add in f32 whatever their type.
_NOT_F32 = """
    _convolution _convolution_mode _native_multi_head_attention _scaled_dot_product_flash_attention
    _thnn_fused_gru_cell _thnn_fused_lstm_cell _grouped_mm addbmm addcdiv addcmul addmm addmv addr
    atan2 baddbmm bilinear bmm cat chain_matmul conv1d conv2d conv3d conv_tbc conv_transpose1d
    conv_transpose2d conv_transpose3d convolution cross cudnn_convolution dot einsum group_norm
    gru_cell index_copy index_put layer_norm linalg_multi_dot linalg_vecdot linear lstm_cell matmul
    mkldnn_rnn_layer mm mv native_layer_norm prelu rms_norm rnn_relu_cell rnn_tanh_cell
    scaled_dot_product_attention scatter_add stack tensordot vdot
"""
_FACTORIES = (torch.zeros, torch.ones, torch.full, torch.empty)
# These follow their first argument's type, unless another names one.
_CONVERSIONS = (
    *(getattr(torch.Tensor, name) for name in ("to", "type", "type_as")),
    *(getattr(torch.Tensor, f"new_{x.__name__}") for x in _FACTORIES),
    *(getattr(torch, f"{x.__name__}_like") for x in _FACTORIES),
    torch.as_tensor,
    torch.asarray,
)
_F32 = (torch.float32, torch.FloatTensor, "torch.FloatTensor")


@functools.cache
def has_autocast_rule(op: Op, device: str = "CPU") -> bool:
    return torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), f"Autocast{device}")


@functools.cache
def autocast_keeps_f32(op: Op) -> bool:
    """Whether autocast runs the op in f32, on CPUs or on GPUs."""
    has_rule = has_autocast_rule(op) or has_autocast_rule(op, "CUDA")
    return has_rule and op.namespace == "aten" and op._opname not in _NOT_F32.split()


def asks_for_f32(
    function: Callable[..., Any], arguments: list[Any], is_f32: Callable[[torch.Tensor], bool]
) -> bool:
    """Whether the call's result, if it is f32 here, would be so under autocast too.

    `is_f32` says the same of a tensor.
    """
    if function is torch.Tensor.float or function in _FACTORIES:
        return True
    if function not in _CONVERSIONS:
        return False
    return any(
        is_f32(x) if isinstance(x, torch.Tensor) else x in _F32
        for x in arguments[1:]
        if isinstance(x, torch.Tensor | torch.dtype | type | str)
    )


class _Pretended(int):
    """A True that can be recognized if the model passes it back to autocast."""


class Autocasts:
    """Follows the model's `torch.autocast` blocks, for any device.

    Models often turn autocast off only if it is on. So tracing may say that it is, to see them.
    """

    def __init__(self) -> None:
        self.pretends = False
        self.has_pretended = False
        # If set, only the call sites in `_sites` get True. The `_useful` ones then turned it off.
        self._sites: set[Hashable] | None = None
        self._useful: set[Hashable] = set()
        self._asked: list[Hashable] = []
        self._time = 0
        self._blocks: list[bool] = []

    @property
    def keeps_f32(self) -> bool:
        return bool(self._blocks) and self._blocks[-1]

    def pretend_less(self) -> bool:
        """Narrows the pretence to the call sites that then turn autocast off, and next to none."""
        if not self.has_pretended:
            return False
        self._sites = self._useful if self._sites is None else set()
        self.has_pretended = False
        return True

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        with (
            patched(torch, "is_autocast_enabled", self._is_enabled),
            patched(torch.autocast, "__enter__", self._enter),
            patched(torch.autocast, "__exit__", self._exit),
        ):
            yield

    def _is_enabled(self, original: Callable[..., bool], *args: Any, **kwargs: Any) -> int:
        if (answer := original(*args, **kwargs)) or not self.pretends or self.keeps_f32:
            return answer
        frames = itertools.islice(traceback.walk_stack(sys._getframe(2)), 2)
        site = tuple((frame.f_code, frame.f_lasti) for frame, _ in frames)
        if self._sites is not None and site not in self._sites:
            return answer
        self.has_pretended, self._asked = True, [*self._just_asked(), site]
        return _Pretended(True)

    def _enter(self, original: Callable[..., Any], block: Any) -> Any:
        if isinstance(block._enabled, _Pretended):
            block._enabled = False
            self._blocks.append(self.keeps_f32)
        else:
            self._blocks.append(not block._enabled or block.fast_dtype == torch.float32)
            self._useful.update(self._just_asked() if self.keeps_f32 else ())
        return original(block)

    def _just_asked(self) -> list[Hashable]:
        """Returns the call sites that have asked about autocast since the last op."""
        previous, self._time = self._time, now()
        self._asked = self._asked if self._time == previous + 1 else []
        return self._asked

    def _exit(self, original: Callable[..., Any], *arguments: Any) -> Any:
        self._blocks.pop()
        return original(*arguments)
