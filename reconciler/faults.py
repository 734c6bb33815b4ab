"""Exceptions that nobody planned for, where one must not end a pass."""

import logging

from reconciler.redaction import redact_urls

log = logging.getLogger(__name__)


def unexpected(error: Exception) -> str:
    """One line to show and store. The traceback is for `--debug` alone."""
    log.debug("an unexpected fault", exc_info=error)
    return redact_urls(f"unexpected {type(error).__name__}: {error}")
