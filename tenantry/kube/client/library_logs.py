"""Discards what the kubeconfig loader logs: a plugin's stderr, OAuth requests and URLs."""

import logging
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

LIBRARY_LOGGERS = ("kubernetes", "oauthlib", "requests_oauthlib", "urllib3", "google.auth")


@contextmanager
def suppress_library_logs() -> Iterator[list[BaseException]]:
    """Yield a list that receives each exception that the loader logs instead of raising it."""
    errors: list[BaseException] = []
    thread_id, null_handler = threading.get_ident(), logging.NullHandler()

    def filter_record(_record: logging.LogRecord) -> bool:
        if threading.get_ident() != thread_id:
            return True
        if error := sys.exception():
            errors.append(error)
        return False

    saved = [
        (logger, logger.handlers, logger.propagate) for logger in map(logging.getLogger, LIBRARY_LOGGERS)
    ]
    for logger, _, _ in saved:
        logger.handlers, logger.propagate = [null_handler], False
    logging.root.addFilter(filter_record)
    logging.root.addHandler(null_handler)  # without a handler, `logging.error` installs one for stderr
    try:
        yield errors
    finally:
        logging.root.removeHandler(null_handler)
        logging.root.removeFilter(filter_record)
        for logger, handlers, propagate in saved:
            logger.handlers, logger.propagate = handlers, propagate
