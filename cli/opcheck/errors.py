"""The error that users are meant to read."""


class OpcheckError(Exception):
    """The job cannot be done. The message names the cause; the command exits 2."""


class MissingExtraError(OpcheckError):
    """An optional dependency is not installed."""

    def __init__(self, purpose: str, extra: str) -> None:
        super().__init__(
            f'{purpose} needs the "{extra}" extra: '
            f'run pip install ".[{extra}]" in opcheck\'s source folder'
        )
