"""The report's warnings reach the caller through Python's warnings module."""

import json
import warnings

import pytest

import autopar
import models
from autopar._native import compiler_api


@pytest.fixture(scope="module")
def program():
    return autopar.from_torch(models.gpt2(layers=1), models.token_batches()[0])


def test_each_warning_is_issued_at_the_callers_line(program, monkeypatch):
    report = json.dumps({"warnings": ["first", "second"]})
    monkeypatch.setattr(compiler_api, "compile", lambda *arguments: (b"", report))
    with pytest.warns(autopar.StrategyWarning) as caught:
        autopar.compile(program)
    assert [(str(item.message), item.filename) for item in caught] == [
        ("first", __file__),
        ("second", __file__),
    ]


def test_a_plain_strategy_gives_none(program):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        autopar.compile(program, {"mesh": "dp=2"})
    assert caught == []
