"""The rule that scan-libs raises."""

from opcheck.report import Rule, Severity

FLUSH_ON_LOAD = Rule(
    name="flush-on-load",
    severity=Severity.ERROR,
    summary="Loading a library turns flushing on for its host process",
    meaning=(
        "Code that runs when the library is loaded sets flush-to-zero or denormals-are-zero, and "
        "leaves it set. The usual cause is -ffast-math, -Ofast or -funsafe-math-optimizations on "
        "the link line, where older compilers add a constructor that does this."
    ),
    why=(
        "The mode belongs to the thread, not to the library. From that import on, all code on the "
        "thread and on each thread that it starts treats subnormals as zero: x - y can be 0 when "
        "x != y, some iterations no longer converge, and results depend on the order of imports."
    ),
    example=(
        "$ gcc-12 -Ofast -shared -fPIC kernel.c -o libkernel.so\n"
        ">>> sys.float_info.min / 2\n"
        "1.1125369292536007e-308\n"
        '>>> library = ctypes.CDLL("./libkernel.so")\n'
        ">>> sys.float_info.min / 2\n"
        "0.0"
    ),
    fix=(
        "The maintainer can keep those flags off the link line, and flush only inside the "
        "functions that gain by it. A user can move to a release without the fault, or load the "
        "library inside `with opcheck.flush_denormals(ftz=False, daz=False):`, which puts the "
        "mode back afterwards."
    ),
)

RULES: tuple[Rule, ...] = (FLUSH_ON_LOAD,)
