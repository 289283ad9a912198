"""autopar-c/Topology.h."""

import ctypes
import operator
from collections.abc import Mapping
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_void_p
from typing import Any

from ..errors import Error, describe_type
from .library import Signature, decode, encode, listed, on_demand
from .runtime_api import Handle, check


class _AxisValue(ctypes.Structure):
    _fields_ = (("axis", c_char_p), ("value", c_int))


class Stage(ctypes.Structure):
    _fields_ = (
        ("index", c_int),
        ("is_first", c_int),
        ("is_last", c_int),
        ("previous_rank", c_int),
        ("next_rank", c_int),
        ("send_next", c_int * 2),
        ("receive_next", c_int * 2),
        ("send_previous", c_int * 2),
        ("receive_previous", c_int * 2),
    )


_NEW = POINTER(c_void_p)
_INT = POINTER(c_int)
_LIST = (_INT, c_size_t)
_VALUES = (POINTER(_AxisValue), c_size_t)
_SIGNATURES: dict[str, Signature] = {
    "autoparTopologyCreate": (c_int, [c_char_p, _NEW]),
    "autoparTopologyCreateFromDegrees": (c_int, [*_VALUES, _NEW]),
    "autoparTopologyDestroy": (None, [c_void_p]),
    "autoparTopologyMesh": (c_char_p, [c_void_p]),
    "autoparTopologyNames": (POINTER(c_char_p), [c_void_p, POINTER(c_size_t)]),
    "autoparTopologyParallelMode": (c_char_p, [c_void_p]),
    "autoparTopologyNumRanks": (c_int, [c_void_p]),
    "autoparTopologySize": (c_int, [c_void_p, c_char_p, _INT]),
    "autoparTopologyRank": (c_int, [c_void_p, *_VALUES, _INT]),
    "autoparTopologyWithCoordinates": (c_int, [c_void_p, c_int, *_VALUES, _INT]),
    "autoparTopologyCoordinates": (c_int, [c_void_p, c_int, *_LIST]),
    "autoparTopologyIndex": (c_int, [c_void_p, c_int, c_char_p, _INT]),
    "autoparTopologyStage": (c_int, [c_void_p, c_int, POINTER(Stage)]),
    "autoparTopologyGroup": (c_int, [c_void_p, c_int, c_char_p, *_LIST]),
    "autoparTopologyGroups": (c_int, [c_void_p, c_char_p, *_LIST]),
    "autoparTopologyRanksAt": (c_int, [c_void_p, c_char_p, c_int, *_LIST]),
    "autoparTopologyCheckGroup": (c_int, [c_void_p, c_int, c_char_p, *_LIST]),
}
library = on_demand("autopar_runtime", _SIGNATURES)


def as_int(value: Any, what: str) -> int:
    """ctypes would wrap a number that is too large, and so name another rank."""
    try:
        number = operator.index(value)
    except TypeError:
        raise Error(f"{what} is a whole number, not {describe_type(value)}") from None
    if c_int(number).value != number:
        raise Error(f"{what} is {number}, which is beyond any mesh")
    return number


def as_text(value: object, what: str) -> bytes:
    if not isinstance(value, str):
        raise Error(f"{what} must be a string, not {describe_type(value)}")
    return encode(value)


def as_values(values: Mapping[str, int], what: str) -> tuple[Any, int]:
    """An array of `AutoparAxisValue` and its length."""
    items = [
        _AxisValue(encode(axis), as_int(value, f"the {what} '{axis}'"))
        for axis, value in values.items()
    ]
    return (_AxisValue * len(items))(*items), len(items)


class Topology:
    """An `AutoparTopology`, and the ways in which its queries answer."""

    def __init__(self, create: Any, *arguments: object) -> None:
        api = library()
        self._handle = Handle(create, api.autoparTopologyDestroy, *arguments)
        pointer = self._handle.pointer
        self.mesh = decode(api.autoparTopologyMesh(pointer))
        self.parallel_mode = decode(api.autoparTopologyParallelMode(pointer))
        self.world_size: int = api.autoparTopologyNumRanks(pointer)
        self.names = tuple(map(decode, listed(api.autoparTopologyNames, pointer)))

    def number(self, query: Any, *arguments: object) -> int:
        result = c_int()
        check(query(self._handle.pointer, *arguments, byref(result)))
        return result.value

    def numbers(self, count: int, query: Any, *arguments: object) -> list[int]:
        result = (c_int * count)()
        check(query(self._handle.pointer, *arguments, result, count))
        return list(result)

    def stage(self, rank: int) -> Stage:
        result = Stage()
        check(library().autoparTopologyStage(self._handle.pointer, rank, byref(result)))
        return result
