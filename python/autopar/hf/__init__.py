"""The trainers of `transformers`, with their steps compiled by autopar."""

from ..errors import Error

try:
    from .trainer import Seq2SeqTrainer, Trainer
except ModuleNotFoundError as error:
    raise Error(f"autopar.hf needs the packages of 'autopar[hf]': {error}") from error

__all__ = ["Seq2SeqTrainer", "Trainer"]
