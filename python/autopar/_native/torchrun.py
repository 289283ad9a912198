"""The store through which processes with torchrun's variables find each other."""

import ctypes
import functools
import os

from ..errors import Error


def serve_store_if_needed(num_ranks: int, transport: str | None) -> None:
    """Where no launcher serves the store, rank 0 does, as in `torch.distributed`."""
    variables = os.environ
    if (
        transport in (None, "", "gloo", "nccl")
        and num_ranks > 1
        and variables.get("RANK") == "0"
        and variables.get("WORLD_SIZE") == str(num_ranks)
        and variables.get("MASTER_ADDR")
        and variables.get("MASTER_PORT")
        and variables.get("TORCHELASTIC_USE_AGENT_STORE") != "True"
        and not variables.get("PADDLE_RANK_IN_NODE")
    ):
        _serve(variables["MASTER_ADDR"], variables["MASTER_PORT"])


@functools.cache
def _serve(host: str, port: str) -> None:
    try:
        from torch.distributed import TCPStore  # type: ignore[attr-defined]

        store = TCPStore(host, int(port), is_master=True, wait_for_workers=False, multi_tenant=True)
    except (ImportError, RuntimeError, TypeError, ValueError) as error:
        raise Error(f"cannot serve torchrun's store at {host}:{port}: {error}") from None
    # It is never destroyed: in a forked child, that would wait for a thread of the parent's.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(store))
