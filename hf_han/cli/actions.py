"""What a repeated flag means. By default argparse keeps the last value and drops the others without a message."""

from argparse import Action, ArgumentError, ArgumentParser, Namespace
from typing import Any


class JoinWithCommas(Action):
    """For a flag whose value is a comma-separated list: `--flag a --flag b` is `--flag a,b`."""

    def __call__(self, parser: ArgumentParser, namespace: Namespace, value: Any, flag: str | None = None) -> None:
        previous = getattr(namespace, self.dest)
        if previous is None or f",{value}," not in f",{previous},":
            setattr(namespace, self.dest, value if previous is None else f"{previous},{value}")


class StoreOnce(Action):
    """For a flag that names one thing: refuse a second, different value."""

    def __call__(self, parser: ArgumentParser, namespace: Namespace, value: Any, flag: str | None = None) -> None:
        if (previous := getattr(namespace, self.dest)) not in (None, value):
            raise ArgumentError(self, f"takes one value for the whole command; got {previous!r} and {value!r}")
        setattr(namespace, self.dest, value)
