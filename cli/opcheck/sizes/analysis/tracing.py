"""Runs a function once, symbolically, block by block, and into the calls that are worth it."""

from typing import TYPE_CHECKING

from opcheck.sizes.analysis.accesses import Accesses
from opcheck.sizes.analysis.callees import multiplies
from opcheck.sizes.analysis.calls import Caller
from opcheck.sizes.analysis.memory import Cells, Memory, choose
from opcheck.sizes.analysis.traces import Arrival, Event, Frame, Trace
from opcheck.sizes.analysis.values import Cycle, Merge, Path, Value, merge_paths
from opcheck.sizes.ir.control import Loop
from opcheck.sizes.ir.instructions import ARITHMETIC, CASTS, OTHER, POINTER, Instruction
from opcheck.sizes.ir.module import Function
from opcheck.sizes.records import Sink

if TYPE_CHECKING:
    from opcheck.sizes.analysis.program import Program

_LITERALS = {"true": 1, "false": 0, "null": 0}
_SHIFTS = ("shl", "lshr", "ashr")

Edge = tuple[str, Path, Cells]
"""The block that control comes from, and the state that it brings."""


class Tracer:
    def __init__(self, program: "Program") -> None:
        self.program = program
        self.numbering = program.numbering
        self.memory = Memory(self.numbering)
        self.trace = Trace(written=self.memory.written)
        self.path = Path(None, None)
        self.cells: Cells = {}
        self._caller = Caller(self)
        self.cycle: Cycle | None = None
        self._accesses = Accesses(self)

    def start(self, function: Function) -> Trace:
        for index, (_, bits) in enumerate(function.parameters):
            value = Value("param", bits, (), (function, index))
            self.trace.parameters.append(value)
            link = self.program.parameter_link(function.symbol, index)
            if bits == POINTER:
                self._accesses.references[value.key] = link
            else:
                self.source(link, value)
        self.run(Frame(function, self.program.is_own(function.path)), self.trace.parameters)
        return self.trace

    def source(self, link: str, value: Value) -> None:
        if value.bits >= 32:
            self.trace.sources.setdefault(link, []).append(value)

    def arrive(
        self,
        value: Value,
        sink: Sink,
        frame: Frame,
        at: Instruction,
        name: str = "",
        link: str = "",
    ) -> None:
        if value.bits >= 32 and value.op != "const":
            value.uses.append(Arrival(sink, frame, at, self.path, name, link))

    def assume(self, flag: Value) -> None:
        self.path = Path(self.path, flag)

    def operand(self, frame: Frame, text: str, bits: int) -> Value:
        value = frame.names.get(text)
        if value is not None:
            if value.bits == bits or bits == OTHER:
                return value
            return Value("unknown", bits, key=self.numbering.key(value.key, bits))
        if text in _LITERALS or text.lstrip("-").isdigit():
            return self.numbering.constant(
                _LITERALS[text] if text[0].isalpha() else int(text), bits
            )
        if "@" in text:
            return Value("global", bits, (), text, self.numbering.key(text))
        return Value("unknown", bits)

    def operands(self, frame: Frame, instruction: Instruction) -> list[Value]:
        pairs = zip(instruction.operands, instruction.widths, strict=False)
        return [self.operand(frame, text, bits) for text, bits in pairs]

    def run(self, frame: Frame, arguments: list[Value]) -> Value | None:
        """Leaves the state as it is on return, and gives the result; None if it never returns."""
        function = frame.function
        control, blocks = function.control, function.body.blocks
        frame.names.update(zip((name for name, _ in function.parameters), arguments, strict=False))
        edges: dict[str, list[Edge]] = {control.order[0]: [("", self.path, self.cells)]}
        cycles: dict[str, tuple[Cycle, dict[int, Value]]] = {}
        exits: list[tuple[Value, Path, Cells]] = []
        outer = self.cycle
        for label in control.returning if frame.caller else control.order:
            if label not in edges:
                continue
            self._enter(frame, label, edges.pop(label))
            if label in control.loops:
                cycles[label] = self._open(frame, control.loops[label])
            around = [h for h in cycles if h != label and label in control.loops[h].blocks]
            self.cycle = None if label in cycles else cycles[around[-1]][0] if around else outer
            if not all(self._step(frame, instruction) for instruction in blocks[label]):
                continue
            last = blocks[label][-1]
            if last.op == "ret":
                exits.append((self._result(frame, last), self.path, self.cells))
            for index, (successor, path) in enumerate(self._branches(frame, last)):
                if successor in cycles:
                    self._close(*cycles[successor], path)
                    continue
                if label in cycles and successor not in control.loops[label].blocks:
                    path = Path(path, cycles[label][0])
                cells = dict(self.cells) if index else self.cells
                edges.setdefault(successor, []).append((label, path, cells))
        self.cycle = outer
        for _, variables in cycles.values():
            for variable in variables.values():
                if all(arg is variable for arg in variable.args[1:]):
                    variable.args = variable.args[:1]
        if not exits:
            return None
        result, self.path, self.cells = exits[0]
        if len(exits) > 1:
            merge, self.path = merge_paths([path for _, path, _ in exits])
            self.cells = self.memory.merge([cells for _, _, cells in exits], merge)
            result = choose([value for value, _, _ in exits], merge)
        frame.exit = self.path
        self.memory.release(self.cells, frame.variables)
        return result

    def _enter(self, frame: Frame, label: str, edges: list[Edge]) -> None:
        is_header = label in frame.function.control.loops
        _, self.path, self.cells = edges[0]
        merge = None
        if len(edges) > 1:
            merge, self.path = merge_paths([path for _, path, _ in edges])
            self.cells = self.memory.merge([cells for _, _, cells in edges], merge)
        for phi in frame.function.body.blocks[label]:
            if phi.op != "phi":
                break
            texts = dict(zip(phi.labels, phi.operands, strict=True))
            values = [self.operand(frame, texts.get(e[0], "undef"), phi.bits) for e in edges]
            value = choose(values, merge) if merge else values[0]
            frame.names[phi.name] = Value("unknown", phi.bits) if is_header else value

    def _open(self, frame: Frame, loop: Loop) -> tuple[Cycle, dict[int, Value]]:
        """Give each cell that the loop may change a value that stands for every round."""
        cycle, variables = Cycle(self.path), {}
        objects = [frame.names[name] for name in sorted(loop.written) if name in frame.names]
        holders = (frame.names.get(name) for name in sorted(loop.written_through))
        objects += [self.cells[h.key] for h in holders if h and h.key in self.cells]
        for pointer in objects:
            for key in self.memory.held(self.cells, pointer):
                if key not in variables:
                    before = self.cells[key]
                    variables[key] = self.cells[key] = Value("loop", before.bits, [before], cycle)
        return cycle, variables

    def _close(self, cycle: Cycle, variables: dict[int, Value], path: Path) -> None:
        cycle.back_edges.append(path)
        for key, variable in variables.items():
            after = self.cells.get(key)
            if after is None or after.bits != variable.bits:
                after = Value("unknown", variable.bits)
            variable.args = [*variable.args, after]
            after.users.append(variable)

    def _branches(self, frame: Frame, last: Instruction) -> list[tuple[str, Path]]:
        if last.op == "br" and last.operands:
            flag = self.operand(frame, last.operands[0], 1)
            if flag.op == "const":
                return [(last.labels[not flag.detail], self.path)]
            return [(last.labels[i], Path(self.path, flag, i == 0)) for i in (0, 1)]
        if last.op == "switch":
            chosen, *cases = self.operands(frame, last)
            tests = [self.numbering.apply("icmp", 1, (chosen, case), "eq") for case in cases]
            paths = [self.path, *(Path(self.path, test) for test in tests)]
            return list(zip(last.labels, paths, strict=True))
        return [(label, self.path) for label in last.labels]

    def _result(self, frame: Frame, ret: Instruction) -> Value:
        if not ret.operands:
            return Value("unknown", OTHER)
        (value,) = self.operands(frame, ret)
        if frame.caller is None:
            link = self.program.result_link(frame.function.symbol)
            self.arrive(value, Sink.RETURN, frame, ret, frame.function.name, link)
            self.trace.results.append((value, self.path))
        return value

    def _step(self, frame: Frame, instruction: Instruction) -> bool:
        """False if control goes no further."""
        op = instruction.op
        value: Value | None
        if op == "load":
            value = self._accesses.load(frame, instruction)
        elif op == "store":
            self._accesses.store(frame, instruction)
            return True
        elif op == "alloca":
            value = Value("local", POINTER, (), instruction.detail[0] not in "%[{")
            frame.variables.append(value)
            for count in self.operands(frame, instruction):
                self.arrive(count, Sink.ALLOCATION, frame, instruction, "an array on the stack")
        elif op == "getelementptr":
            value = self._accesses.address(frame, instruction)
        elif op == "call":
            if (value := self._caller.call(frame, instruction)) is None:
                return False
        elif op in ARITHMETIC or op in CASTS or op == "icmp":
            value = self._compute(frame, instruction)
        elif op == "select":
            flag, *choices = self.operands(frame, instruction)
            arms = [Path(self.path, flag, truth) for truth in (True, False)]
            value = choose(choices, Merge(self.path, arms))
        elif op == "extractvalue":
            (pair,) = self.operands(frame, instruction)
            is_pair = pair.op == "pair"
            value = (
                pair.args[int(instruction.detail)]
                if is_pair
                else Value("unknown", instruction.bits)
            )
        elif op == "phi" or not instruction.name:
            return True
        else:
            value = Value("unknown", instruction.bits)
        frame.names[instruction.name] = value
        return True

    def _compute(self, frame: Frame, instruction: Instruction) -> Value:
        op, bits = instruction.op, instruction.bits
        args = self.operands(frame, instruction)
        if bits == OTHER or args[0].bits == OTHER:
            return Value("unknown", bits)
        value = self.numbering.apply(op, bits, args, None if op in CASTS else instruction.detail)
        if op == "icmp":
            for arg, other in (args, args[::-1]):
                if arg.bits >= 32 and arg.op != "const":
                    arrival = Arrival(Sink.COMPARISON, frame, instruction, self.path, other=other)
                    arg.uses.append(arrival)
        elif bits == 32 and (
            (op == "trunc" and args[0].bits == 64)
            or (frame.is_own and (op in ("mul", "ptrtoint") or op in _SHIFTS))
            or (op == "mul" and frame.caller and multiplies(frame.function))
        ):
            self.trace.candidates.append(Event(frame, instruction, self.path, value))
        return value
