"""The static verdict, against what really happens when each library is loaded."""

import platform
import random
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from opcheck.denormals.libs.elf import SPAN, NotCoveredError
from opcheck.denormals.libs.image import Image
from opcheck.denormals.libs.startup import Flush, FlushCause, examine
from opcheck.denormals.libs.tracing import aarch64, x86_64
from opcheck.denormals.libs.tracing.reach import Code
from opcheck.denormals.libs.tracing.space import Space
from opcheck.denormals.libs.tracing.state import State
from opcheck.errors import OpcheckError

HERE = Path(__file__).parent
CASES = re.findall(r"if defined ((?:FIRES|SILENT)_\w+)", (HERE / "constructors.c").read_text())
NATIVE = platform.machine()
CROSS = "aarch64-linux-gnu-gcc"
ZIG = [sys.executable, "-m", "ziglang", "cc", "-fno-sanitize=undefined", "-target"]
NO_UNWIND = "-fno-asynchronous-unwind-tables -fno-unwind-tables"

slow = pytest.mark.slow
emulated = pytest.mark.needs(CROSS, "qemu-aarch64")
COMPILERS = {
    "gcc": (["gcc"], NATIVE),
    "clang": ([*ZIG, f"{NATIVE}-linux-gnu.2.34"], NATIVE),
    "arm-gcc": ([CROSS], "aarch64"),
    "arm-clang": ([*ZIG, "aarch64-linux-gnu.2.34"], "aarch64"),
}


def really_flush(libraries, arch, folder):
    compiler, runner = "gcc", []
    if arch != NATIVE:
        compiler, runner = CROSS, ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]
    subprocess.run(
        [compiler, HERE / "loader.c", "-o", folder / "loader", "-lm", "-ldl"], check=True
    )
    lines = subprocess.check_output([*runner, folder / "loader", *libraries], text=True).split()
    return [line == "flushes" for line in lines]


@pytest.mark.parametrize(
    ("compiler", "flags"),
    [
        pytest.param("gcc", "-O0", marks=slow),
        ("gcc", "-O2"),
        pytest.param("gcc", f"-Os -fstack-protector-all {NO_UNWIND}", marks=slow),
        pytest.param("gcc", "-O3 -fno-plt -Wl,-z,now", marks=slow),
        pytest.param("clang", "-O0", marks=slow),
        pytest.param("clang", "-O2", marks=slow),
        pytest.param("arm-gcc", "-O0", marks=[slow, emulated]),
        pytest.param("arm-gcc", "-O2 -mbranch-protection=standard", marks=[slow, emulated]),
        pytest.param("arm-gcc", f"-Os -fstack-protector-all {NO_UNWIND}", marks=[slow, emulated]),
        pytest.param("arm-clang", "-O0", marks=[slow, emulated]),
        pytest.param("arm-clang", "-O2", marks=[slow, emulated]),
    ],
)
def test_stripped_libraries_are_judged_as_they_behave(compiler, flags, tmp_path):
    command, arch = COMPILERS[compiler]
    libraries = [tmp_path / f"{case}.so" for case in CASES]
    for case, library in zip(CASES, libraries, strict=True):
        options = [*flags.split(), "-w", "-shared", "-fPIC", "-s", f"-D{case}"]
        subprocess.run(
            [*command, *options, HERE / "constructors.c", "-o", library, "-lm"], check=True
        )
    expected = [case.startswith("FIRES") for case in CASES]
    assert really_flush(libraries, arch, tmp_path) == expected

    verdicts = []
    for case, library in zip(CASES, libraries, strict=True):
        try:
            verdicts.append(examine([Image(library)]))
        except NotCoveredError:
            # A jump table with an unknown index is not followed.
            assert case == "SILENT_GUARD_AROUND_A_SWITCH"
            verdicts.append(None)
    wrong = {
        case: verdict
        for case, verdict, fires in zip(CASES, verdicts, expected, strict=True)
        if not (isinstance(verdict, Flush) if fires else verdict is None)
    }
    assert wrong == {}


def build(folder, *options, compiler="gcc", source=HERE / "constructors.c", name="lib.so"):
    command = [compiler, "-w", "-shared", "-fPIC", source, "-o", folder / name, *options, "-lm"]
    subprocess.run(command, check=True)
    return folder / name


@pytest.mark.parametrize("compiler", ["gcc", pytest.param(CROSS, marks=emulated)])
def test_the_compilers_constructor_is_told_from_a_hand_written_one(compiler, tmp_path):
    # From gcc 13 on, -Ofast no longer adds it to shared libraries: name the object outright.
    startup = subprocess.check_output([compiler, "-print-file-name=crtfastmath.o"], text=True)

    def cause(*options):
        return examine([Image(build(tmp_path, "-O2", *options, compiler=compiler))]).cause

    assert cause(startup.strip()) is FlushCause.FAST_MATH
    assert cause(startup.strip(), "-s") is FlushCause.LIKELY_FAST_MATH
    assert cause("-DFIRES_DIRECT") is FlushCause.CONSTRUCTOR
    assert cause("-DFIRES_DEEP", "-s") is FlushCause.CONSTRUCTOR


def test_the_chain_of_helpers_and_the_condition_are_reported(tmp_path):
    deep = examine([Image(build(tmp_path, "-DFIRES_DEEP", name="a.so"))])
    assert deep.chain == ("start", "first", "second", "third", "flush")
    assert (deep.modes, deep.always) == (("ftz", "daz"), True)
    assert not examine([Image(build(tmp_path, "-DFIRES_AFTER_A_CHECK", name="b.so"))]).always


@pytest.mark.parametrize(
    "option", ["-Wl,-init,exported_flush", "-Wl,-z,pack-relative-relocs,-z,noseparate-code"]
)
def test_other_ways_of_linking(option, tmp_path):
    case = "-DNONE" if "init" in option else "-DFIRES_POINTER_TABLE"
    library = build(tmp_path, "-O2", "-s", case, option)
    assert really_flush([library], NATIVE, tmp_path) == [True]
    assert isinstance(examine([Image(library)]), Flush)


IFUNCS = {
    "CHOOSE(flush) START { chosen(); }": True,
    "static CHOOSE(exported_flush) APART void go(void) { chosen(); } START { go(); }": True,
    "CHOOSE(flush)": False,
    "CHOOSE(work) START { chosen(); }": False,
    "CHOOSE(flush) START { unsigned saved = get(); chosen(); set(saved); }": False,
    "static unsigned saved; static void leave(void) { set(saved); } CHOOSE(leave)"
    "START { saved = get(); flush(); chosen(); }": False,
}
CHOOSE = """
volatile int never;  /* Or gcc takes the call to be as pure as its resolver, and drops it. */
#define CHOOSE(f) void chosen(void) __attribute__((ifunc("pick"))); \\
    APART static void other(void) { f(); table[0] = 1; } \\
    static void *pick(void) { return never ? other : f; }
"""


@pytest.mark.parametrize("level", [pytest.param("-O0", marks=slow), "-O2"])
@pytest.mark.parametrize("compiler", ["gcc", pytest.param(CROSS, marks=[slow, emulated])])
def test_helpers_behind_an_ifunc(compiler, level, tmp_path):
    libraries = []
    for index, code in enumerate(IFUNCS):
        source = tmp_path / f"{index}.c"
        source.write_text(f'#include "{HERE}/constructors.c"\n{CHOOSE}\n{code}\n')
        libraries.append(
            build(tmp_path, level, "-s", compiler=compiler, source=source, name=f"{index}")
        )
    expected = list(IFUNCS.values())
    assert really_flush(libraries, NATIVE if compiler == "gcc" else "aarch64", tmp_path) == expected
    verdicts = [examine([Image(library)]) for library in libraries]
    assert [type(v) for v in verdicts] == [Flush if fires else type(None) for fires in expected]


def test_a_library_without_section_headers(tmp_path):
    library = build(tmp_path, "-O2", "-DFIRES_DEEP")
    content = bytearray(library.read_bytes())
    content[0x28:0x30], content[0x3C:0x40] = bytes(8), bytes(4)
    library.write_bytes(content)
    assert isinstance(examine([Image(library)]), Flush)


def test_a_mode_read_from_outside_is_undecided(tmp_path):
    source = tmp_path / "outside.c"
    source.write_text(f'#include "{HERE}/constructors.c"\nSTART {{ set(rand()); }}\n')
    with pytest.raises(NotCoveredError, match="only at run time"):
        examine([Image(build(tmp_path, source=source))])


HEADERS = "#include <functional>\n#include <mutex>\n#include <string>\n"
OBJECTS = {
    "struct S { S() { flush(); } } global;": True,
    "struct B { virtual void run() {} }; struct D : B { void run() { flush(); } } d;"
    "APART int go(B *b) { b->run(); return 1; } int done = go(&d);": True,
    "std::once_flag once; int done = (std::call_once(once, [] { flush(); }), 1);": True,
    "std::once_flag once; int done = (std::call_once(once, flush), 1);": True,
    "struct B { virtual void run() = 0; }; struct D : B { void run() { flush(); } };"
    "APART int go(B *b) { b->run(); return 1; } int done = go(new D);": True,
    "APART int go(std::function<void()> f) { f(); return 1; }int done = go([] { flush(); });": True,
    "std::function<void()> later = flush;": False,
    "struct Guard { unsigned saved = get(); Guard() { flush(); } ~Guard() { set(saved); } };"
    'std::string warm() { Guard g; if (rand() < 0) throw 1; return std::string(99, 65) + "x"; }'
    "std::string text = warm();": False,
    "struct Scope { virtual ~Scope() {} }; struct Guard : Scope { unsigned saved = get();"
    "Guard() { flush(); } ~Guard() { set(saved); } }; APART void end(Scope *s) { delete s; }"
    "int warm() { Scope *s = new Guard; work(); end(s); return 1; } int done = warm();": False,
}


@slow
@pytest.mark.needs("g++")
@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_static_objects_in_cpp(level, tmp_path):
    libraries = []
    for index, code in enumerate(OBJECTS):
        source = tmp_path / f"{index}.cc"
        source.write_text(f'{HEADERS}#include "{HERE}/constructors.c"\n{code}\n')
        libraries.append(
            build(tmp_path, level, "-s", compiler="g++", source=source, name=f"{index}")
        )
    expected = list(OBJECTS.values())
    assert really_flush(libraries, NATIVE, tmp_path) == expected
    assert [examine([Image(library)]) is not None for library in libraries] == expected


@pytest.mark.needs("g++")
def test_cpp_names_are_readable(tmp_path):
    source = tmp_path / "named.cc"
    code = "namespace fast { int setup(int) { flush(); return 1; } } START { fast::setup(1); }"
    source.write_text(f'#include "{HERE}/constructors.c"\n{code}\n')
    verdict = examine([Image(build(tmp_path, compiler="g++", source=source))])
    assert verdict.chain == ("start", "fast::setup", "flush")


def test_damaged_libraries_are_judged_or_refused(tmp_path):
    original = build(tmp_path, "-O1", "-s", "-DFIRES_DEEP", "-Wl,-z,noseparate-code").read_bytes()
    used = [index for index, byte in enumerate(original) if byte]
    draw, outcomes = random.Random(1), Counter()
    for index in range(80):
        content = bytearray(original)
        for _ in range(draw.choice([1, 4, 20])):
            content[draw.choice(used) - draw.randrange(4)] = draw.choice(
                [0, 255, draw.randrange(256)]
            )
        (path := tmp_path / f"{index}.so").write_bytes(content)
        try:
            outcomes[type(examine([Image(path)]))] += 1
        except OpcheckError:
            outcomes[OpcheckError] += 1
    assert outcomes[Flush] and outcomes[OpcheckError]


class Noise(Space):
    def __init__(self):
        super().__init__([])
        self.content = random.Random(2).randbytes(1 << 15)

    def code(self, address, size):
        return self.content[address - SPAN : address - SPAN + size] if address >= SPAN else b""


@pytest.mark.parametrize(("machine", "stride"), [(x86_64.MACHINE, 3), (aarch64.MACHINE, 4)])
def test_any_instruction_can_be_stepped(machine, stride):
    space, mnemonics = Noise(), set()
    code, state = Code(space, machine), State(space)
    for address in range(SPAN, SPAN + len(space.content), stride):
        if instruction := code.instruction(address):
            machine.step(state, instruction)
            mnemonics.add(instruction.mnemonic)
    assert len(mnemonics) > 200
