"""Executes a function once, symbolically, block by block."""

from opcheck.sizes.dataflow import accesses
from opcheck.sizes.dataflow.calls import CallExecutor
from opcheck.sizes.dataflow.executions import (
    Activation,
    Executed,
    Execution,
    Parameter,
    RiskyOperation,
)
from opcheck.sizes.dataflow.inlining import multiplies
from opcheck.sizes.dataflow.memory import MAX_CELLS, Cells, choose
from opcheck.sizes.dataflow.state import ExecutionState
from opcheck.sizes.dataflow.unit import TranslationUnit
from opcheck.sizes.dataflow.values import (
    Branch,
    Constant,
    Cycle,
    LocalAddress,
    LoopVariable,
    Merge,
    Symbolic,
    merge_paths,
    plain,
    unknown,
)
from opcheck.sizes.ir.control import Loop
from opcheck.sizes.ir.instructions import (
    FLOAT,
    OTHER,
    Instruction,
    IrAddress,
    IrArithmetic,
    IrCall,
    IrCast,
    IrCompare,
)
from opcheck.sizes.ir.module import Function
from opcheck.sizes.summaries import ON_STACK, Sink, Slot, SlotKind

_WATCHED = frozenset(("mul", "add", "shl", "lshr", "ashr", "ptrtoint", "fptoint"))
_MAX_NESTING = 12

_Edge = tuple[str, Branch, Cells]
"""The block that control comes from, and the state that it brings."""
_OpenLoop = tuple[Cycle, dict[int, LoopVariable]]


def execute(unit: TranslationUnit, function: Function, nesting: int = 0) -> Execution:
    frame = Activation(function, unit.is_own(function.path))
    state = ExecutionState(unit, frame)
    parameters = state.execution.parameters
    parameters += [Parameter(bits, index) for index, (_, bits) in enumerate(function.parameters)]
    SymbolicExecutor(state, nesting).run(frame, list(parameters))
    return state.execution


class SymbolicExecutor:
    def __init__(self, state: ExecutionState, nesting: int) -> None:
        self._state = state
        self._nesting = nesting
        self._calls = CallExecutor(state, self.run, self._written_parameters)

    def _written_parameters(self, function: Function) -> frozenset[int] | None:
        """The pointer parameters that `function` may write through. None if that is unknown."""
        known = self._state.unit.written_parameters
        if function not in known and self._nesting < _MAX_NESTING:
            known[function] = None  # A placeholder that stops recursion.
            run = execute(self._state.unit, function, self._nesting + 1)
            written = (index for index, p in enumerate(run.parameters) if p.key in run.written)
            known[function] = frozenset(written)
        return known.get(function)

    def run(self, frame: Activation, arguments: list[Symbolic]) -> Symbolic | None:
        """Leaves the state as it is on return, and gives the result; None if it never returns."""
        state, function = self._state, frame.function
        control, blocks = function.control, function.body.blocks
        frame.names.update(zip((name for name, _ in function.parameters), arguments, strict=False))
        edges: dict[str, list[_Edge]] = {control.order[0]: [("", state.path, state.cells)]}
        loops: dict[str, _OpenLoop] = {}
        exits: list[tuple[Symbolic, Branch, Cells]] = []
        outer, names = state.cycle, dict[int, str]()
        for label in control.returning if frame.caller else control.order:
            if label not in edges:
                continue
            self._enter(frame, label, edges.pop(label))
            if len(state.cells) > MAX_CELLS and not frame.caller:
                self._trim(frame, label, names)
            if label in control.loops:
                loops[label] = self._open(frame, control.loops[label])
            around = loops.get(control.innermost.get(label, ""))
            state.cycle = None if label in loops else around[0] if around else outer
            if not self._run_block(frame, blocks[label]):
                continue
            last = blocks[label][-1]
            if last.op == "ret":
                exits.append((self._result(frame, last), state.path, state.cells))
            for index, (successor, path) in enumerate(self._branches(frame, label, last)):
                if successor in loops:
                    self._close(loops[successor], path)
                    continue
                if label in loops and successor not in control.loops[label].blocks:
                    path = Branch(path, loops[label][0])
                cells = dict(state.cells) if index else state.cells
                edges.setdefault(successor, []).append((label, path, cells))
        state.cycle = outer
        for _, variables in loops.values():
            for variable in variables.values():
                if all(arg is variable for arg in variable.args[1:]):
                    variable.args = variable.args[:1]
        if not exits:
            return None
        result, state.path, state.cells = exits[0]
        if len(exits) > 1:
            merge, state.path = merge_paths([path for _, path, _ in exits])
            state.cells = state.memory.merge([cells for _, _, cells in exits], merge)
            result = choose([value for value, _, _ in exits], merge)
        if frame.caller:
            state.memory.release(state.cells, frame.variables)
        return result

    def _enter(self, frame: Activation, label: str, edges: list[_Edge]) -> None:
        state, block = self._state, frame.function.body.blocks[label]
        _, state.path, state.cells = edges[0]
        merge = None
        if len(edges) > 1:
            merge, state.path = merge_paths([path for _, path, _ in edges])
            states = [cells for _, _, cells in edges]
            if label == "return" and not frame.caller:
                # Nothing but the result is read from here on.
                slot = frame.names.get("%retval")
                states = [{slot.key: c[slot.key]} if slot and slot.key in c else {} for c in states]
            state.cells = state.memory.merge(states, merge)
        for phi in block:
            if phi.op != "phi":
                break
            texts = dict(zip(phi.labels, phi.operands, strict=True))
            values = [state.operand(frame, texts.get(e[0], "undef"), phi.bits) for e in edges]
            value = choose(values, merge) if merge else values[0]
            is_header = label in frame.function.control.loops
            frame.names[phi.name] = unknown(phi.bits) if is_header else value

    def _trim(self, frame: Activation, label: str, names: dict[int, str]) -> None:
        control = frame.function.control
        if not names:
            names |= {v.key: name for name, v in frame.names.items() if type(v) is LocalAddress}
        rank, last_uses = control.rank[label], control.last_uses
        self._state.memory.trim(
            self._state.cells, lambda key: last_uses.get(names.get(key, ""), rank) < rank
        )

    def _open(self, frame: Activation, loop: Loop) -> _OpenLoop:
        """Give each cell that the loop may change a value that stands for every round."""
        state = self._state
        cycle, variables = Cycle(state.path, state.time), dict[int, LoopVariable]()
        state.execution.cycles.append(cycle)
        objects = [frame.names[name] for name in sorted(loop.written) if name in frame.names]
        holders = (frame.names.get(name) for name in sorted(loop.written_through))
        objects += [state.cells[h.key] for h in holders if h and h.key in state.cells]
        for pointer in objects:
            for key in state.memory.held(state.cells, pointer):
                if key not in variables and state.cells[key].bits != OTHER:
                    variables[key] = state.cells[key] = LoopVariable(state.cells[key], cycle)
        return cycle, variables

    def _close(self, loop: _OpenLoop, path: Branch) -> None:
        cycle, variables = loop
        cycle.back_edges.append(path)
        cycle.closed = self._state.time
        for key, variable in variables.items():
            after = self._state.cells.get(key)
            if after is None or after.bits != variable.bits:
                after = unknown(variable.bits)
            variable.args = [*variable.args, after]
            if after.op != "const":
                after.users.append(variable)

    def _branches(
        self, frame: Activation, label: str, last: Instruction
    ) -> list[tuple[str, Branch]]:
        state = self._state
        if last.op == "switch":
            chosen, *cases = state.operands(frame, last)
            tests = (state.compare("eq", chosen, case) for case in cases)
            paths = [state.path, *(Branch(state.path, t, is_optional=True) for t in tests)]
            return list(zip(last.labels, paths, strict=True))
        if last.op != "br" or not last.operands:
            return [(successor, state.path) for successor in last.labels]
        flag, control = state.operand(frame, last.operands[0], 1), frame.function.control
        if type(flag) is Constant:
            return [(last.labels[not flag.number], state.path)]
        branches, is_loop = [], label in control.loops
        refused = control.refused_side(last.labels) if frame.is_own and not is_loop else None
        for side in (0, 1):
            rejects = refused == 1 - side
            is_optional = not rejects and not (is_loop and side == 1)
            path = Branch(state.path, flag, side == 0, is_optional=is_optional)
            if rejects:
                state.time += 1
                state.execution.rejections.append(Executed(frame, last, path, state.time))
            branches.append((last.labels[side], path))
        return branches

    def _result(self, frame: Activation, ret: Instruction) -> Symbolic:
        state = self._state
        value = state.operands(frame, ret)[0] if ret.operands else unknown()
        if frame.caller is None:
            slot = Slot(SlotKind.RESULT, state.unit.owner(frame.function.symbol))
            state.use(value, Sink.RETURN, frame, ret, frame.function.name, slot)
            state.execution.results.append((value, Executed(*state.now(frame, ret))))
        return value

    def _run_block(self, frame: Activation, block: list[Instruction]) -> bool:
        """False if control does not reach the end."""
        state, names = self._state, frame.names
        for instruction in block:
            op = instruction.op
            if op == "load":
                names[instruction.name] = accesses.load(state, frame, instruction)
            elif op == "store":
                accesses.store(state, frame, instruction)
            elif type(instruction) is IrAddress:
                names[instruction.name] = (
                    self._allocate(frame, instruction)
                    if op == "alloca"
                    else accesses.address(state, frame, instruction)
                )
            elif type(instruction) is IrCall:
                if (result := self._calls.call(frame, instruction)) is None:
                    return False
                names[instruction.name] = result
            elif instruction.name and op != "phi":
                names[instruction.name] = self._compute(frame, instruction)
        return True

    def _allocate(self, frame: Activation, alloca: IrAddress) -> Symbolic:
        variable = LocalAddress(alloca.name, alloca.type_name)
        frame.variables.append(variable)
        if alloca.operands:
            (count,) = self._state.operands(frame, alloca)
            self._state.use(count, Sink.ALLOCATION, frame, alloca, ON_STACK)
        return variable

    def _compute(self, frame: Activation, instruction: Instruction) -> Symbolic:
        state, op, bits = self._state, instruction.op, instruction.bits
        args = state.operands(frame, instruction)
        if op == "select":
            arms = [Branch(state.path, args[0], truth) for truth in (True, False)]
            return choose(args[1:], Merge(state.path, arms))
        if op == "extractvalue" and args[0].op == "extractvalue":
            return args[0].args[int(instruction.operands[1])]
        if instruction.name.startswith("%coerce.val.ip") and plain(args[0]).op == "ptrtoint":
            # Arm and RISC-V pass a struct of one pointer as an integer.
            return plain(args[0]).args[0]
        if not args or bits == OTHER or args[0].bits == OTHER:
            return unknown(bits)
        if isinstance(instruction, IrCompare):
            state.use(args[0], Sink.COMPARISON, frame, instruction, other=args[1])
            state.use(args[1], Sink.COMPARISON, frame, instruction, other=args[0])
            flag = state.compare(instruction.predicate, *args)
            if frame.is_own and args[0].bits < 0 and instruction.predicate[0] == "u":
                state.execution.candidates.append(
                    RiskyOperation(*state.now(frame, instruction), flag)
                )
            return flag
        if op == "mul" and bits == FLOAT:
            return state.float_product(args, instruction.operands)
        signed = isinstance(instruction, IrArithmetic | IrCast) and instruction.signed
        value = state.numbering.apply(op, bits, args, signed=signed)
        if bits == 32 and (
            (op == "trunc" and args[0].bits == 64)
            or (frame.is_own and op in _WATCHED)
            or (op == "mul" and frame.caller and multiplies(frame.function))
        ):
            state.execution.candidates.append(RiskyOperation(*state.now(frame, instruction), value))
        return value
