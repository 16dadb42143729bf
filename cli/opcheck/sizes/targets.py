"""The architectures that code can be checked for. A new one is a row here."""

from dataclasses import dataclass

from opcheck.names import Aliases


@dataclass(frozen=True)
class Target:
    name: str
    triple: str
    """As clang spells it."""
    pointer_bits: int
    long_bits: int
    baseline_name: str | None
    headers: tuple[str, ...]
    """Its C library's folders under zig's lib/libc/include, in search order."""
    aliases: tuple[str, ...] = ()
    cpu_flags: tuple[str, ...] = ()
    int_bits: int = 32

    @property
    def baseline(self) -> "Target | None":
        """The 64-bit target whose behaviour is taken as intended."""
        return TARGETS[self.baseline_name] if self.baseline_name else None

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith(("i386", "x86_64"))

    @property
    def is_windows(self) -> bool:
        return "windows" in self.triple


def _glibc(family: str) -> tuple[str, ...]:
    return (f"{family}-linux-gnu", "generic-glibc", f"{family}-linux-any", "any-linux-any")


_MINGW = ("any-windows-any",)

TARGETS = {
    target.name: target
    for target in (
        Target(
            "x86",
            "i386-unknown-linux-gnu",
            32,
            32,
            "x86_64",
            _glibc("x86"),
            ("i386", "i486", "i586", "i686", "ia32", "x86-32", "x86-linux"),
            ("-march=pentium4",),
        ),
        Target(
            "x86-windows",
            "i386-unknown-windows-gnu",
            32,
            32,
            "win64",
            _MINGW,
            ("win32", "i686-windows", "mingw32"),
            ("-march=pentium4",),
        ),
        Target(
            "armv7",
            "armv7a-unknown-linux-gnueabihf",
            32,
            32,
            "x86_64",
            _glibc("arm"),
            ("arm", "arm32", "armhf", "armv7a", "armv7l", "armeabi-v7a"),
            ("-mfloat-abi=hard", "-mfpu=neon"),
        ),
        Target(
            "wasm32",
            "wasm32-unknown-wasip1",
            32,
            32,
            "x86_64",
            ("wasm-wasi-musl", "generic-musl"),
            ("wasm", "wasi"),
        ),
        Target(
            "riscv32",
            "riscv32-unknown-linux-gnu",
            32,
            32,
            "x86_64",
            _glibc("riscv"),
            ("rv32",),
            ("-march=rv32gc", "-mabi=ilp32d"),
        ),
        Target(
            "win64",
            "x86_64-unknown-windows-gnu",
            64,
            32,
            "x86_64",
            _MINGW,
            ("x86_64-windows", "mingw64"),
        ),
        Target("x86_64", "x86_64-unknown-linux-gnu", 64, 64, None, _glibc("x86"), ("amd64", "x64")),
    )
}

ALIASES: Aliases = {name: target.aliases for name, target in TARGETS.items()}
