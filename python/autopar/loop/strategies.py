"""The strategies of a trainer's executables, which follow from the user's and the first plan."""

import math
from typing import Any

import torch

from .. import cache
from .._native import runtime_api
from ..compiler import Compiled, Strategy, get_targets, read_given_keys
from ..engine import Placement
from ..errors import Error
from ..row_split import RowSplit, role_of
from ..topology import Topology

Keys = dict[str, Any]

# The rest of a GPU's memory is for the driver and NVIDIA's libraries.
_USABLE_SHARE = 0.9
_FOR_UPDATES = ("optimizer", "gradient_merge", "communication")
# The planner chooses these again for each shape, since the state does not depend on them.
_FOR_EACH_SHAPE = ("micro_batches", "recompute")
_AMP_IN_INFERENCE = (
    "dtype",
    "level",
    "custom_white_list",
    "custom_black_list",
    "custom_black_varnames",
)


class Strategies:
    def __init__(
        self,
        strategy: Strategy,
        model: torch.nn.Module,
        placement: Placement,
        clip_norm: object,
        *,
        is_local: bool,
    ) -> None:
        cache.identify_build()
        self._given: Keys = read_given_keys(strategy)
        if "optimizer" in self._given:
            raise Error(
                "the strategy has an 'optimizer', but parallelize runs the optimizer that it is "
                "given: remove the key, and pass clip_norm for clipping"
            )
        self._optimizer: Keys = {"type": "program"}
        if clip_norm is not None:
            if not isinstance(clip_norm, int | float) or not clip_norm > 0:
                raise Error(f"clip_norm must be a number above 0, not {clip_norm!r}")
            # An infinite limit only reports the norm.
            self._optimizer["clip_norm"] = clip_norm if clip_norm < math.inf else 1e300

        gpus = {x.device.index for x in model.parameters() if x.device.type == "cuda"}
        if not get_targets(self._given):
            self._given["target"] = "cuda" if gpus else "cpu"
        self._targets = get_targets(self._given)
        if "cuda" in self._targets and placement.gpu is None and len(gpus) == 1:
            placement = placement._replace(gpu=gpus.pop())
        self._placement = placement
        self.processes = 1 if placement.transport == "threads" else runtime_api.count_processes()
        # A sampler needs its place before there is a batch to plan for.
        if is_local and self.processes > 1 and not self._given["mesh"]:
            self._given["mesh"] = f"dp={self.processes}"
        if isinstance(listed := self._given["target"], list) and self.processes == 1:
            self._given["mesh"] = self._given["mesh"] or f"dp={len(listed)}"
        if "cuda" in self._targets:
            self._given["auto"] = self._describe_gpus() | self._given.get("auto", {})
        self.mesh: str = Topology(self._given["mesh"]).mesh
        self.rows = self._fix_rows() if is_local and self.processes > 1 else RowSplit({})
        self.seed: int = self._given["seed"]
        self.merged_steps: int = self._given.get("gradient_merge", {}).get("k_steps", 1)

    def _fix_rows(self) -> RowSplit:
        """The loaders decide each process's rows, so the planner may not."""
        split, given = RowSplit.of(self._given), self._given.get("shares", {})
        shares = {axis: sizes for axis, sizes in given.items() if not role_of(axis)}
        self._given["shares"] = shares | {a: list(x) for a, x in split.weights.items() if x[1:]}
        if split.forbids_micro_batches:
            split.check_micro_batches(self._given.setdefault("micro_batches", 1))
        return split

    def _describe_gpus(self) -> Keys:
        """The planner knows neither their number nor, without a cluster file, their memory."""
        keys: Keys = {} if self._given["mesh"] else {"devices": self.processes}
        # Processes without a GPU must come to the same plan.
        if (
            "cluster" not in self._given
            and "cpu" not in self._targets
            and torch.cuda.is_available()
        ):
            keys["memory_limit"] = int(
                _USABLE_SHARE * torch.cuda.get_device_properties(0).total_memory
            )
        return keys

    def place(self, compiled: Compiled) -> Placement:
        """A job of both kinds has no use for its GPU while it runs a program `without_model`."""
        used = get_targets(compiled.report()["strategy"])
        return self._placement if used == self._targets else self._placement._replace(gpu=None)

    def first(self, kind: str) -> Keys:
        """For the executable that lays out the state."""
        keys: Keys = {"auto": {}} | self._given | {"optimizer": self._optimizer}
        for device in ("cpu", "cuda"):
            if "amp" not in keys and torch.is_autocast_enabled(device):
                is_half = torch.get_autocast_dtype(device) == torch.float16
                keys["amp"] = {"dtype": "f16" if is_half else "bf16"}
        if kind == "step" and "amp" in keys:
            self._given["amp"] = keys["amp"]
        return _for_kind(keys, kind)

    def later(self, kind: str, planned: Keys) -> Keys:
        """For one that shares the state of an executable with the complete strategy `planned`."""
        keys = {key: value for key, value in planned.items() if key not in _FOR_EACH_SHAPE}
        keys |= {key: self._given[key] for key in (*_FOR_EACH_SHAPE, "auto") if key in self._given}
        # The state's shards are fixed, also where the plan left them equal.
        topology = Topology(planned["mesh"])
        equal = {axis: [1] * topology.size(axis) for axis in topology.names}
        keys["shares"] = equal | planned.get("shares", {})
        defaults = {"auto": {}, "sharding": {"stage": 0}, "optimizer": self._optimizer}
        return _for_kind(defaults | keys, kind)

    def without_model(self, *, has_weights: bool) -> Keys:
        """For a program that computes nothing, and that divides its weights among the processes."""
        # Which processes are GPUs may depend on a mesh that is not yet planned, but all have CPUs.
        target = "cpu" if "cpu" in self._targets else min(self._targets)
        own = "cpu_features" if target == "cpu" else "cuda_arch"
        keys = {"target": target, own: self._given[own]}
        is_sharded = has_weights and self.processes > 1
        return keys | {"mesh": f"dp={self.processes}", "sharding": {"stage": 3 * is_sharded}}


def _for_kind(keys: Keys, kind: str) -> Keys:
    if kind == "step":
        return keys
    keys = {key: value for key, value in keys.items() if key not in _FOR_UPDATES}
    if kind == "gradients":
        keys["optimizer"] = {"type": "gradients"}
    else:
        keys.pop("recompute", None)
        if keys.get("sharding", {}).get("stage", 1) != 3 and "sharding" in keys:
            keys["sharding"] = {"stage": 0}
    if "amp" in keys:
        kept = {
            k: x for k, x in keys["amp"].items() if kind == "gradients" or k in _AMP_IN_INFERENCE
        }
        keys["amp"] = kept | {"resident_weights": False}
    return keys
