"""Compiles a program under a strategy."""

import json
import warnings
from collections.abc import Mapping
from os import PathLike
from typing import Any

from . import files
from ._native import compiler_api, runtime_api
from ._native.library import encode
from .errors import Error, StrategyWarning, describe_type
from .program import Program

Strategy = Mapping[str, Any] | files.StrPath | None

# As in autopar/Support/Limits.h.
_MAX_DEPTH = 64


class Compiled:
    """An executable for every rank. It holds native code: trust it as you would a program."""

    def __init__(self, contents: bytes, report: str, origin: str) -> None:
        self._contents = contents
        self._report = report
        self.origin = origin

    def __bytes__(self) -> bytes:
        return self._contents

    def __repr__(self) -> str:
        return f"<autopar.Compiled from {self.origin}>"

    def report(self) -> dict[str, Any]:
        """The complete strategy, and each class of ranks' work, memory and collectives."""
        report: dict[str, Any] = json.loads(self._report)
        return report

    def save(self, path: files.StrPath) -> None:
        """Writes the executable, which `load_executable` and `autopar-run` read."""
        files.write(path, self._contents)


def _read_strategy(strategy: Strategy) -> tuple[bytes, str]:
    """Returns its text, and its name for errors."""
    if isinstance(strategy, str | PathLike):
        text, messages = compiler_api.read_strategy(bytes(files.as_path(strategy)))
        origin = str(strategy)
        for message in messages:
            warnings.warn(message, StrategyWarning, stacklevel=4)
    elif strategy is None or isinstance(strategy, Mapping):
        text, origin = json.dumps(_as_json(strategy or {}, "strategy")).encode(), "strategy"
    else:
        raise Error(f"a strategy is a dict or a file's path, not {describe_type(strategy)}")
    return text, origin


def read_given_keys(strategy: Strategy) -> dict[str, Any]:
    """The strategy with its keys and their types checked, and nothing filled in."""
    keys: dict[str, Any] = json.loads(compiler_api.strategy_to_json(*_read_strategy(strategy)))
    return keys


def get_targets(keys: Mapping[str, Any]) -> set[str]:
    """The kinds of device that a strategy's `target` names: none, "cpu", "cuda" or both."""
    target = keys.get("target", "")
    return {x.strip().lower() for x in ([target] if isinstance(target, str) else target)} - {""}


def make_request(caller: str, program: Program, strategy: Strategy) -> compiler_api.Request:
    if not isinstance(program, Program):
        raise Error(
            f"{caller} takes a Program, not {describe_type(program)}: "
            "make one with from_torch or load_program"
        )
    text, origin = _read_strategy(strategy)
    code = bytes(program)
    return compiler_api.Request(code, len(code), encode(program.origin), text, encode(origin))


def compile(program: Program, strategy: Strategy = None) -> Compiled:
    """Compiles `program`. `strategy` is a dict, or the path of a JSON or text-format file.

    Each of the report's warnings is issued as a `StrategyWarning`.
    """
    compiled = compile_quietly(program, strategy)
    for message in compiled.report().get("warnings", []):
        warnings.warn(message, StrategyWarning, stacklevel=2)
    return compiled


def compile_quietly(program: Program, strategy: Strategy) -> Compiled:
    contents, report = compiler_api.compile(make_request("compile", program, strategy))
    return Compiled(contents, report, program.origin)


def load_executable(path: files.StrPath) -> Compiled:
    """Reads and checks an executable, without loading the compiler."""
    contents = files.read(path)
    return Compiled(contents, runtime_api.Executable(contents, str(path)).report, str(path))


def _as_json(value: object, place: str, depth: int = 0) -> object:
    """Reduces a strategy to JSON's types; `place` is the chain of keys that leads to `value`."""
    if depth > _MAX_DEPTH:
        raise Error(f"the strategy is nested more deeply than the limit of {_MAX_DEPTH} levels")
    if isinstance(value, Mapping):
        return {
            str(key): _as_json(item, f"{place}.{key}", depth + 1) for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [_as_json(item, f"{place}[{index}]", depth + 1) for index, item in enumerate(value)]
    if getattr(value, "shape", None) == () and hasattr(value, "item"):
        value = value.item()
    if isinstance(value, float) and not abs(value) < float("inf"):
        raise Error(f"{place} is {value}, which is not a finite number")
    if isinstance(value, PathLike):
        return str(files.as_path(value))
    if value is None or isinstance(value, str | int | float):
        return value
    raise Error(f"{place} is {describe_type(value)}, not a string, number, list or dict")
