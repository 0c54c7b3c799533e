"""The error for a user's mistake, and the checks that raise it."""

import contextlib
import difflib
import traceback
from collections.abc import Iterable, Iterator


class UsageError(ValueError):
    """A mistake in what was asked for. The command line prints it and exits with 2."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise UsageError(message)


@contextlib.contextmanager
def naming(what: str) -> Iterator[None]:
    """An exception in a user's code, as one line that says where it arose."""
    try:
        yield
    except UsageError:
        raise
    except Exception as error:
        last = traceback.extract_tb(error.__traceback__)[-1]
        where = "" if isinstance(error, SyntaxError) else f" at {last.filename}:{last.lineno}"
        raise UsageError(f"{what} raised {error!r}{where}.") from error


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
