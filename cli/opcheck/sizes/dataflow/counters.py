"""Loop variables that move in constant steps."""

from opcheck.sizes.dataflow.values import (
    Condition,
    Cycle,
    LoopVariable,
    Symbolic,
    ancestry,
    number_of,
    plain,
    unextended,
)

_STEPPING = frozenset(("add", "mul", "shl", "mark", "zext", "sext"))


def steps(value: Symbolic, variable: Symbolic, depth: int = 6) -> set[int | None]:
    """The signs of the steps from `variable` to `value`; None for any other change."""
    value = plain(value)
    if value is variable:
        return {0}
    if depth > 0 and value.op in ("loop", "phi") and len(value.args) <= 8:
        found: set[int | None] = set()
        for index, arg in enumerate(value.args):
            # The later args of an inner loop's variable are steps from that variable.
            found |= steps(arg, value if index and value.op == "loop" else variable, depth - 1)
            if None in found:
                break
        return found
    if depth > 0 and value.op in ("add", "sub") and (step := number_of(value.args[1])) is not None:
        sign = 1 if (step >= 0) == (value.op == "add") else -1
        return {sign} | steps(value.args[0], variable, depth - 1)
    return {None}


def counter_in(value: Symbolic, depth: int = 3) -> Symbolic | None:
    """The counter that `value` is, give or take a constant."""
    while (value := plain(value)).op in ("zext", "sext", "add", "sub"):
        if len(value.args) == 2 and value.args[1].op != "const":
            return None
        value = value.args[0]
    if value.op == "phi" and depth:
        arms = [counter_in(arg, depth - 1) for arg in value.args[:8] if arg.op != "const"]
        return arms[0] if arms and all(arms) else None
    is_counter = value.op == "loop" and all(None not in steps(v, value) for v in value.args[1:])
    return value if is_counter else None


def runs_up_to(value: Symbolic, end: Symbolic) -> bool:
    """Whether a loop goes on while `value` is below `end`. That puts no limit on `end`."""
    cycles = (part.cycle for part in ancestry(value, _STEPPING, 6) if type(part) is LoopVariable)
    for cycle in (cycle for cycle in cycles if cycle.back_edges):
        for step in cycle.back_edges[0].since(cycle.entry):
            if type(test := step.fact) is Condition:
                keys = [unextended(arg).key for arg in test.args]
                is_below = (test.predicate[1] == "l") == step.truth
                orders = (1, -1) if test.predicate in ("eq", "ne") else (1 if is_below else -1,)
                if any(keys[::order] == [value.key, end.key] for order in orders):
                    return True
    return False


def rounds_of(cycle: Cycle) -> Symbolic | None:
    """The n of a loop such as `for (i = 0; i < n; i++)` or `while (n--)`."""
    steps = cycle.back_edges[0].since(cycle.entry) if cycle.back_edges else []
    test = steps[0].fact if steps and steps[0].parent is cycle.entry else None
    if type(test) is not Condition:
        return None
    for side, other in (test.args, test.args[::-1]):
        if type(counter := counter_in(side)) is LoopVariable and len(counter.args) > 1:
            start, end = number_of(counter.args[0]), number_of(other)
            counts_down = end is not None and (start is None or start > end)
            return counter.args[0] if counts_down else other
    return None
