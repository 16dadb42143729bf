"""Random programs do the same things in the same order, with hooks and without."""

import ast
from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from opcheck.guest.watch.hooks import hooks
from opcheck.guest.watch.rewrite import rewrite
from opcheck.guest.watch.switch import HOOKS, IDLE, SWITCH

FORMS = [
    *(f"({{}} {operator} {{}})" for operator in ("+", "-", "*", "/", "@", "%", "and")),
    "{}.sum({})",
    "v(0).mean(*[{}], axis={}, **{{'k': 1}})",
    "v({})({})",
    "v(1)[{}:{}]",
    "[{} for n in [{}]][0]",
    "(lambda n={}: {})()",
    "({} if v(2) else {})",
]
EXPRESSIONS = st.recursive(
    st.sampled_from(["v(3)", "v(4)", "x", "(2)", "(0)"]),
    lambda inner: st.builds(str.format, st.sampled_from(FORMS), inner, inner),
    max_leaves=8,
)
STATEMENTS = st.builds(
    str.format,
    st.sampled_from(
        ["x = {1}", "x += {1}", "v({0}).a *= {1}", "x[{0}, ...] -= {1}", "v(5)[{0}:] = {1}"]
    ),
    EXPRESSIONS,
    EXPRESSIONS,
)


def history(tree, idle):
    events = []

    class Value:
        def __init__(self, *origin):
            events.append(origin)
            vars(self)["number"] = len(events)

        def __repr__(self):
            return f"v{self.number}"

    def noting(name):
        return lambda *parts, **keywords: Value(name, repr(parts), repr(keywords))

    arithmetic = ["add", "sub", "mul", "truediv", "matmul", "mod"]
    names = [prefix + name for name in arithmetic for prefix in ("", "r", "i")]
    for name in [*names, "call", "getattr", "setattr", "getitem", "setitem"]:
        setattr(Value, f"__{name}__", noting(name))
    scope = {
        "v": noting("v"),
        "x": Value(),
        HOOKS: hooks,
        IDLE: idle,
        SWITCH: SimpleNamespace(__module__=None),
    }
    try:
        exec(compile(tree, "program.py", "exec"), scope)
    except (TypeError, AttributeError, ZeroDivisionError) as error:
        events.append(str(error))
    return events, repr(scope["x"]), sorted(scope)


class Everything:
    def __contains__(self, key):
        return True


@given(st.lists(STATEMENTS, min_size=1, max_size=3))
def test_both_forms_do_what_the_source_does(statements):
    tree = ast.parse("\n".join(["v(0) + v(0)", *statements]))
    before = ast.dump(tree, include_attributes=True)
    hooked = rewrite(tree, "program.py")
    assert ast.dump(tree, include_attributes=True) == before
    assert history(hooked, ()) == history(hooked, Everything()) == history(tree, ())


def test_constants_and_text_are_left_alone():
    assert (
        rewrite(ast.parse("print(2 * -3 + 1, 'a' + x, [0] * n, len(x), x.get(1) % 2)"), "") is None
    )
