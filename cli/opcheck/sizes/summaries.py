"""What the analysis of one file, for one target, hands to the whole-project step.

These records cross processes and go in the cache. Of other files they know only `Unit.endings`.
Those that number in the thousands are named tuples, which are far quicker to hash and to encode.
"""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

UNBOUNDED = 1 << 64
LARGEST_BUFFER = (1 << 31) - 1
"""PTRDIFF_MAX on a 32-bit target."""
LARGEST_REQUEST = (1 << 32) - 1
"""An int up to this is still the right 32-bit size_t, so its allocation fails as it must."""
EVERY_FIELD = -1
"""The position of a field slot that stands for the whole struct."""


class Place(NamedTuple):
    path: str
    line: int
    column: int = 0
    """In bytes from 1, as clang counts; 0 if unknown."""


class SlotKind(enum.StrEnum):
    PARAMETER = "parameter"
    RESULT = "result"
    OUTPUT = "output"
    """What a function writes through a pointer parameter."""
    FIELD = "field"
    GLOBAL = "global"
    OBJECT = "object"
    """A variable, the result of one call, or the struct that is in a field."""
    IF_NEGATIVE = "if-negative"
    IF_ZERO = "if-zero"
    IF_POSITIVE = "if-positive"
    """What a parameter can have been, given the sign of the result. A void result counts as 0."""


SIGNS = (SlotKind.IF_NEGATIVE, SlotKind.IF_ZERO, SlotKind.IF_POSITIVE)


class Slot(NamedTuple):
    """A place through which a value can pass from one function, and so one file, to another.

    The slot of a pointer stands for the numbers that it points at.
    """

    kind: SlotKind
    owner: str
    """The function, struct or global, under a name that is the same in every file."""
    position: int = 0

    @property
    def record(self) -> str:
        """A field's struct, without the source file that it may be private to."""
        return self.owner.partition("@")[0]


ANY_OBJECT = Slot(SlotKind.OBJECT, "")


class ObjectFlow(NamedTuple):
    """One pointer gets its value from another, or what they point at is copied."""

    source: Slot
    destination: Slot
    is_copy: bool = False


class TermKind(enum.StrEnum):
    CONSTANT = "constant"
    UNKNOWN = "unknown"
    READ = "read"
    """Read from a file or stream."""
    PARSED = "parsed"
    SLOT = "slot"
    """Whatever is assigned to the slot. For what a call gives, the args are its own."""
    MEMBER = "member"
    """The field `slot` of the object that the arg describes."""
    STEP = "step"
    """The arg, as it passes through the slot."""
    MEASURE = "measure"
    """A size of the existing array that the arg describes."""
    LENGTH = "length"
    """The first arg, a length of the existing buffers in `dimensions`, up to the second."""
    ALLOCATED = "allocated"
    """The arg, which has already sized the arrays in `dimensions`."""
    DIMENSION = "dimension"
    """The arg, which is in the shape of the existing tensor in `dimensions`."""
    FACTOR = "factor"
    """The arg, which is a factor of the tested products in `factors`."""
    ROUNDED = "rounded"
    """The arg, which was a float."""
    SUM = "sum"
    PRODUCT = "product"
    QUOTIENT = "quotient"
    SHIFT = "shift"
    LEAST = "least"
    """The first arg, which is known not to exceed the others."""
    CHOICE = "choice"
    LOOP_SUM = "loop-sum"
    LOOP_PRODUCT = "loop-product"
    """A loop adds up, or multiplies up, the args."""


class Dimension(NamedTuple):
    """The part that a value has in the size of an array."""

    array: str
    position: str
    """The way down the size's expression: < or > to a factor, and + or - to a term."""
    callee: Slot | None = None
    """The parameter that the size is passed to, if only that function can say what it is for."""
    beside: int = 0
    """For a buffer that exists, the parameter of that function that receives it."""
    is_spent: bool = False
    """The value is a product that has this dimension as a factor already."""

    @classmethod
    def numbered(cls, array: str, number: int) -> "Dimension":
        """One that multiplies with those of any other number, as rows do with columns."""
        return cls(array, f"{number:08b}".translate(str.maketrans("01", "<>")))


class ParameterLength(NamedTuple):
    """One parameter is a length of the buffer that another points at."""

    length: int
    buffer: int
    callee: Slot | None
    beside: int
    """As in `Dimension`."""


class Factor(NamedTuple):
    """The part that a value has in a product that a test has limited."""

    test: str
    positions: int
    """A bit for each of the product's factors that the value holds."""
    most: int
    """The limit on the whole product."""
    scale: int = 1
    """What the value has since been multiplied by, apart from the other factors."""


class Term(NamedTuple):
    """An expression for how large a value can get. Sizes are taken not to be negative."""

    kind: TermKind
    most: int
    """The upper bound that the function itself shows."""
    args: tuple["Term", ...] = ()
    slot: Slot | None = None
    place: Place | None = None
    name: str = ""
    """The function that gives the value. For a field, the inlined one that loads it."""
    pointer_sized: bool = False
    """Its type is size_t or long, as opposed to one of fixed width."""
    dimensions: tuple[Dimension, ...] = ()
    factors: tuple[Factor, ...] = ()
    holder: Slot = ANY_OBJECT
    """For a field, the pointer to its object."""


class Sink(enum.StrEnum):
    """What a value ends up as, the gravest first."""

    ALLOCATION = "allocation"
    RETURN = "return"
    STORE = "store"
    ARGUMENT = "argument"
    COPY = "copy"
    INDEX = "index"
    LOOP_BOUND = "loop-bound"
    COMPARISON = "comparison"


ON_STACK = "an array on the stack"
"""The name of the use, for alloca and a variable-length array."""
SIZE_SINKS = (Sink.ALLOCATION, Sink.RETURN, Sink.STORE, Sink.ARGUMENT)
"""These take a value as a size. The others stay within a buffer that exists."""


class Use(NamedTuple):
    sink: Sink
    name: str
    """The function or field."""
    place: Place
    slot: Slot | None = None
    """Where the value goes on."""
    as_size: bool = False
    """It was passed or stored as an integer that has 64 bits on the reference target."""
    widened: bool = False
    """It became a 64-bit integer, and stayed one."""
    returned: bool = False
    """It was returned as an integer that has 64 bits on the reference target."""


class SiteKind(enum.StrEnum):
    CONVERSION = "conversion"
    CAST = "cast"
    SUBSCRIPT = "subscript"
    PRODUCT = "product"
    SUM = "sum"
    CONSTANT = "constant"
    CHECK = "check"
    SHIFT = "shift"
    TO_POINTER = "to-pointer"
    FROM_POINTER = "from-pointer"
    FILE_POSITION = "file-position"
    SERIALIZED = "serialized"


class Trait(enum.StrEnum):
    """What the shape of the code says about a site."""

    EVERY_TARGET = "every-target"
    """It has 32 bits on the reference target too."""
    ONLY_NEGATIVE = "only-negative"
    PRODUCT = "product"
    """It has two or more variable factors."""
    SCALED = "scaled"
    """It has a constant factor."""
    DOUBLED = "doubled"
    """It is twice one value, as for padding or growth. That is not how sizes pass 2**31."""
    GROWING = "growing"
    """It is the step of a loop such as `while (capacity < wanted) capacity *= 2`."""
    BLOCKS = "blocks"
    """It is divided by a large constant, so its source must be that much larger to do harm."""
    SUM = "sum"
    COUNTER = "counter"
    """It steps through a loop, or has a factor that does."""
    OFFSET = "offset"
    """It has the form row * stride + column."""
    SCRAMBLED = "scrambled"
    """It is a hash, a random number or a string of bits."""
    ACCUMULATED = "accumulated"
    """A loop multiplies it up, as from the dimensions of a shape."""
    LENGTH = "length"
    """The function uses it as the length of a buffer that exists."""
    INTERNAL = "internal"
    """It is a library's own value, not one that the user handed over."""
    WIDENED = "widened"
    """The statement that computes it goes on to widen it to 64 bits."""
    READ = "read"
    """It comes from a file or stream, as opposed to going there."""
    FLOAT = "float"
    POINTER = "pointer"
    """The arithmetic is on a pointer."""
    MEANT = "meant"
    """The function itself takes a shift count past 32."""
    SIDE_EFFECTS = "side-effects"
    """Evaluating it a second time could give another value."""
    RETURNS_POINTER = "returns-pointer"
    """Said of the function that it is in, so that a fix can return NULL."""


@dataclass(frozen=True, kw_only=True)
class Site:
    """An operation that can lose bits, and that its own function does not show to be safe."""

    kind: SiteKind
    place: Place
    function: str
    source: str = ""
    """The type before, as the code spells it."""
    destination: str = ""
    signed: bool = False
    """Whether the destination is."""
    operands: tuple[Term, ...] = ()
    least: int = 0
    """The lower bound of a converted value."""
    uses: tuple[Use, ...] = ()
    """Those that no check protects."""
    traits: frozenset[Trait] = frozenset()
    expression: Place | None = None
    """Where the converted operand is."""
    names: tuple[str, ...] = ()
    """The variable that each operand is, or "". For a fix, when the code is hidden in a macro."""
    inside: Place | None = None
    """The library's line, when `place` is a call that leads to it."""


@dataclass(frozen=True)
class LayoutChange:
    """A struct that is saved or sent, and has another layout on the reference target."""

    place: Place
    name: str
    size: int
    reference_size: int
    moved: str
    """The first field that has another offset, if one does."""
    offset: int
    reference_offset: int
    transfer: Use


class SlotAssignment(NamedTuple):
    slot: Slot
    term: Term
    place: Place | None = None
    holder: Slot = ANY_OBJECT
    """For a field, the pointer to its object."""


class EventKind(enum.StrEnum):
    STORE = "store"
    READ = "read"
    CALL = "call"
    TEST = "test"
    """The function fails if the field is too large."""
    ALLOCATION = "allocation"
    """The field or parameter may size memory."""


class Event(NamedTuple):
    """One of the things that a function does with fields, in order."""

    kind: EventKind
    slot: Slot
    """The field, or the result of the function that is called."""
    is_heeded: bool = False
    """For a call, its result is used. For a test, failing it throws or ends the program."""
    is_predicate: bool = False
    """For a test, failing it gives false. For a call, the function leaves if it gives false."""
    most: int | None = None
    """The limit of a test."""
    factors: tuple[Factor, ...] = ()
    """For a test of a product, the field's part in it."""
    dimensions: tuple[Dimension, ...] = ()
    """For an allocation, its own, and then all that the value has in the function."""
    since: int = -1
    """Every successful run that passes an event from this index on comes to this one."""
    resumes: int = 0
    """The index of the first event that can follow it, which in a loop is an earlier one."""


class Linkage(enum.StrEnum):
    EXTERNAL = "external"
    LOCAL = "local"
    """A static function, a template instantiation or a lambda."""
    HIDDEN = "hidden"
    """A private or protected method, or one that is there for a library to call."""


@dataclass(frozen=True)
class FunctionSummary:
    name: str
    place: Place
    linkage: Linkage
    parameters: tuple[str, ...] = ()
    calls: tuple[str, ...] = ()
    inlined: tuple[str, ...] = ()
    """The functions that were analysed as a part of it, with the arguments that it gives them."""
    sites: tuple[Site, ...] = ()
    assignments: tuple[SlotAssignment, ...] = ()
    events: tuple[Event, ...] = ()
    counts: tuple[tuple[Slot, Slot], ...] = ()
    """Each field that it uses as a length, with the field of that object that holds the array."""
    arrays: tuple[Slot, ...] = ()
    """The pointer fields that it sets to what may be new memory."""
    lengths: tuple[ParameterLength, ...] = ()
    counts_elements: bool = False
    """It returns the size of the tensor that its first parameter points at."""
    flows: tuple[ObjectFlow, ...] = ()
    returns: bool = True
    handlers: tuple[str, ...] = ()
    """What it calls on one side of a test of numbers, through a pointer or in another file."""
    headers: tuple[str, ...] = ()
    """Those that declare it, if macros make its name and so no text has it."""


class FieldSummary(NamedTuple):
    name: str
    path: str
    """The file that declares it, or "" if the debug information does not say."""
    is_public: bool


@dataclass(frozen=True)
class Summary:
    constants: tuple[Site, ...] = ()
    """The sites outside any function."""
    layouts: tuple[LayoutChange, ...] = ()
    functions: Mapping[str, FunctionSummary] = field(default_factory=dict)
    """By the `owner` of their slots."""
    fields: Mapping[Slot, FieldSummary] = field(default_factory=dict)
    uses: Mapping[Slot, tuple[Use, ...]] = field(default_factory=dict)
    """What becomes of parameters, results and fields."""
    targets: tuple[tuple[str, str], ...] = ()
    """Each function pointer, with a function or another pointer that it can lead to."""
    allocators: tuple[str, ...] = ()
    """Those of the functions that are malloc and its kin."""
    files: tuple[str, ...] = ()
    """The user's files that the unit consists of."""
    function_lines: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """Where the functions that were compiled begin, by file."""
