"""How numbers and casts are written in findings."""

_MODULES = {"jax": "jnp", "mlx": "mx", "tensorflow": "tf"}
_MODULES |= dict.fromkeys(("numpy", "pandas", "foreign"), "np")


def number(value: int | float | str, digits: int = 7) -> str:
    if isinstance(value, float):
        is_whole = value.is_integer() or abs(value) >= 10**digits
        return f"{value:.0f}" if is_whole and abs(value) < 1e15 else f"{value:.{digits}g}"
    return str(value)


def spelt(library: str, dtype: str) -> str:
    """`dtype` as a program that uses `library` writes it."""
    if library == "numpy" and dtype.startswith(("bfloat", "float8")):
        return f"ml_dtypes.{dtype}"
    return f"{_MODULES.get(library, library)}.{dtype}"


def cast(library: str, dtype: str) -> str:
    name = spelt(library, dtype)
    spellings = {"torch": f".to({name})", "tensorflow": f"tf.cast(x, {name})"}
    return spellings.get(library, f".astype({name})")
