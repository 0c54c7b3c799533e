"""An environment's fault, as an error that names it."""

import contextlib
import logging
import re
from collections.abc import Iterator

import jax

from jmarl.errors import UsageError


@contextlib.contextmanager
def from_the_host() -> Iterator[None]:
    """A `UsageError` in a callback leaves compiled code as JAX's own, after a logged traceback."""

    def is_another(record: logging.LogRecord) -> bool:
        return not (record.exc_info and isinstance(record.exc_info[1], UsageError))

    logger = logging.getLogger(jax.pure_callback.__module__)
    logger.addFilter(is_another)
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if not (causes := re.findall(r"UsageError: (.*)", str(error))):
            raise
        raise UsageError(causes[-1]) from error
    finally:
        logger.removeFilter(is_another)
