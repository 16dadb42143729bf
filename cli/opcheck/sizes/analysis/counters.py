"""Loop variables that move in constant steps."""

from opcheck.sizes.analysis.values import Value, plain


def steps(value: Value, variable: Value, depth: int = 6) -> set[int | None]:
    """The signs of the steps from `variable` to `value`; None for any other change."""
    value = plain(value)
    if value is variable:
        return {0}
    if depth and value.op == "loop":
        inner = {d for later in value.args[1:] for d in steps(later, value, depth - 1)}
        return inner | steps(value.args[0], variable, depth - 1)
    if depth and value.op == "phi":
        return {d for arg in value.args for d in steps(arg, variable, depth - 1)}
    if depth and value.op in ("add", "sub") and (step := plain(value.args[1])).op == "const":
        sign = 1 if (step.detail >= 0) == (value.op == "add") else -1
        return {sign} | steps(value.args[0], variable, depth - 1)
    return {None}


def is_counter(value: Value, depth: int = 3) -> bool:
    """Whether it is a loop variable that moves in constant steps, give or take a constant."""
    while (value := plain(value)).op in ("zext", "sext", "add", "sub"):
        if len(value.args) == 2 and value.args[1].op != "const":
            return False
        value = value.args[0]
    if value.op == "phi" and depth:
        return all(arg.op == "const" or is_counter(arg, depth - 1) for arg in value.args) and any(
            arg.op != "const" for arg in value.args
        )
    return value.op == "loop" and all(None not in steps(v, value) for v in value.args[1:])
