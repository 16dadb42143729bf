"""What the audit must know of a framework: how to spell each step in its own API."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

from opcheck.dtypes.audit.calls import ProbeCall
from opcheck.dtypes.audit.contracts import Contract
from opcheck.dtypes.audit.recipes import PythonNumber, Recipe
from opcheck.guest.operations import Form, Operation


@dataclass(frozen=True)
class Script:
    """The source of one call."""

    inputs: str
    expression: str
    model: str = ""
    """Statements to run first. Each text is run once, so a compiled model is reused."""
    watched: tuple[str, ...] = ()
    """The inputs to compare before and after the call."""

    @property
    def imports(self) -> str:
        """ml_dtypes is imported only when needed, since an environment may have numpy alone."""
        return "import ml_dtypes\n" if "ml_dtypes." in self.inputs else ""


@dataclass(frozen=True)
class GraphNode:
    """A call that a framework can make only as a model."""

    form: Form
    call: ProbeCall
    arrays: Mapping[str, Recipe]
    expression: str
    installed: Collection[str]
    """Those of `Adapter.optional_modules` that are installed."""

    @property
    def groups(self) -> int | None:
        """For a group norm. A model has it as a constant."""
        numbers = (each for each in self.call.operands if isinstance(each, PythonNumber))
        return next((int(each.value) for each in numbers), None)


@dataclass(frozen=True, kw_only=True)
class Adapter:
    """The strings are Python source. numpy is there as `np`."""

    name: str
    module: str
    """What must be importable."""
    imports: str
    tensor: str = "{x}"
    """From the numpy array {x} to the framework's array of that {dtype}."""
    to_numpy: str = "np.asarray(y)"
    """From the result `y`."""
    bfloat16: tuple[str, str] | None = None
    """The same two for bfloat16, which numpy holds as float32."""
    namespaces: tuple[str, ...] = ()
    """Where its functions are. An operation is looked for there by its name and its aliases."""
    node_type: Callable[[Operation], str | None] = lambda operation: None
    """Names an operation, for a framework that has nodes in place of functions."""
    dialect: str = ""
    """Its key in `OperationSpec.calls`, if that is not its name."""
    correction: str = ""
    """The argument that gives a variance its {correction}, or makes it {unbiased}."""
    contract: Contract
    aliases: tuple[str, ...] = ()
    keywords: tuple[str, str] = ("axis", "keepdims")
    defaults: str = "np.array(1), np.array(1.0)"
    """Arrays of the default integer and of the default float."""
    compiles: bool = False
    """A new shape or axis is slow, so the probes use few."""
    takes_numbers: bool = True
    """An operand may be a Python number."""
    environment: Mapping[str, str] = field(default_factory=dict)
    """For the worker, unless the user has set them."""
    optional_modules: tuple[str, ...] = ()
    """Modules that `graph` uses where they are installed."""
    graph: Callable[[GraphNode], tuple[str, str]] | None = None
    """Gives the `Script.expression` and `Script.model` that run a call as a model."""

    def reader(self, dtype: str | None) -> str:
        """The expression that turns a result `y` of this dtype into a numpy array."""
        return self.bfloat16[1] if dtype == "bfloat16" and self.bfloat16 else self.to_numpy
