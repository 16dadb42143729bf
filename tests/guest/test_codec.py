import copy
import enum
import json
import math
import random
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, NamedTuple

import pytest

from opcheck.guest.codec import MalformedError, decode, encode


class Colour(enum.StrEnum):
    RED = "red"


@dataclass(frozen=True)
class Leaf:
    kind: ClassVar[str] = "leaf"
    weight: float
    span: tuple[int, str] = (0, "")


@dataclass(frozen=True)
class Branch:
    kind: ClassVar[str] = "branch"
    children: "tuple[Branch | Leaf | int, ...]"
    path: Path | None = None
    colours: frozenset[Colour] = frozenset()
    by_line: Mapping[int, Leaf | None] = field(default_factory=dict)
    by_leaf: Mapping[Leaf, str | int] = field(default_factory=dict)


TREE = Branch(
    (Leaf(math.inf, (2**70, "é")), Branch(()), 3),
    Path("a b"),
    frozenset([Colour.RED]),
    {7: Leaf(1.5), 8: None},
    {Leaf(2.0): "two", Leaf(3.0): 3},
)


class Row(NamedTuple):
    first: int
    name: str = ""
    rest: tuple[int, ...] = ()


@pytest.mark.parametrize(
    ("row", "data"), [(Row(0), [0]), (Row(0, "a"), [0, "a"]), (Row(0, rest=(1,)), [0, "", [1]])]
)
def test_a_named_tuple_leaves_out_its_last_defaults(row, data):
    assert encode(row) == data
    assert decode(Row, data) == row
    for wrong in ([], [*row, 1]):
        with pytest.raises(MalformedError):
            decode(Row, wrong)


def test_records_come_back_through_strict_json():
    assert decode(Branch, json.loads(json.dumps(encode(TREE), allow_nan=False))) == TREE


def test_unknown_keys_are_ignored_and_defaults_filled_in():
    assert decode(Leaf, {"weight": 1, "later": []}) == Leaf(1.0)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([], "the top level should be an object"),
        ({}, "children is missing"),
        ({"children": [1, {"kind": "leaf"}]}, "children[1].weight is missing"),
        ({"children": [{"kind": "twig"}]}, "children[0] should have a kind of branch, leaf"),
        ({"children": [], "colours": ["blue"]}, "colours[0] should be one of red"),
        ({"children": [], "by_line": {"x": None}}, "by_line should have numbers as keys"),
        ({"children": [], "by_line": {"1": {"weight": "1"}}}, "by_line[1].weight should be a n"),
        ({"children": [{"kind": "leaf", "weight": 1, "span": [1]}]}, "children[0].span should h"),
    ],
)
def test_errors_say_where(data, message):
    with pytest.raises(MalformedError, match="^" + re.escape(message)):
        decode(Branch, data)


def test_damaged_data_is_read_or_refused():
    rng, refused = random.Random(0), 0
    for _ in range(500):
        data = node = copy.deepcopy(encode(TREE))
        while True:
            key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
            if not (node[key] and isinstance(node[key], dict | list)) or rng.random() < 0.3:
                break
            node = node[key]
        node[key] = rng.choice([None, True, 1, 1.5, "x", [], [[]], {}, {"kind": []}])
        try:
            assert isinstance(decode(Branch, data), Branch)
        except MalformedError:
            refused += 1
    assert 250 < refused < 500
