"""Where a model's weights come from and go to, one full tensor at a time."""

from .buffers import computed_buffers
from .opening import open_weights
from .programs import open_for_state
from .saving import save_pretrained

__all__ = ["computed_buffers", "open_for_state", "open_weights", "save_pretrained"]
