"""The error for a user's mistake, and the checks that raise it."""

import difflib
from collections.abc import Iterable


class UsageError(ValueError):
    """A mistake in what was asked for. The command line prints it and exits with 2."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise UsageError(message)


def unknown(kind: str, name: object, known: Iterable[str]) -> UsageError:
    """The error for a name that is not in `known`, with the nearest one that is."""
    by_lower = {option.lower(): option for option in known}
    typed = str(name).lower()
    nearest = [option for option in by_lower if option.endswith(f"/{typed}")]
    nearest = nearest or difflib.get_close_matches(typed, by_lower, n=1)
    if nearest:
        return UsageError(f"Unknown {kind} {name!r}. Did you mean {by_lower[nearest[0]]!r}?")
    choices = ", ".join(by_lower.values()) or "(none)"
    return UsageError(f"Unknown {kind} {name!r}. Choose from: {choices}.")
