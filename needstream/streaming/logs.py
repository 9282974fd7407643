"""Logging to standard error, as text or as JSON lines. Logs contain no secrets and no post text."""

import logging
import sys
import traceback
from datetime import UTC, datetime
from typing import Any

from pythonjsonlogger.json import JsonFormatter

# Their failures propagate as exceptions, and their log records repeat many times a second or quote messages.
CLIENT_LOGGER_NAMES = ("aiokafka", "asyncio", "faust", "kafka", "mode")


class _JsonFormatter(JsonFormatter):
    """Writes only the fields of `_extract_fields` and the logger's name, never a record's `extra` values."""

    def add_fields(self, log_data: dict[str, Any], record: logging.LogRecord, message_dict: dict[str, Any]) -> None:
        log_data.update(_extract_fields(record), logger=record.name)


class _TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return " ".join(_extract_fields(record).values())


def _extract_fields(record: logging.LogRecord) -> dict[str, str]:
    fields = {
        "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
        "level": record.levelname.lower(),
        "message": record.getMessage(),
    }
    if record.exc_info and record.exc_info[0]:
        # The exception's message is omitted, because it may quote the post that caused it.
        fields["exception"] = "".join(["\n", *traceback.format_tb(record.exc_info[2]), record.exc_info[0].__name__])
    return fields


class _StandardErrorHandler(logging.StreamHandler):  # type: ignore[type-arg]
    """Looks up sys.stderr for each record, since a caller that redirected it may have closed that stream."""

    def emit(self, record: logging.LogRecord) -> None:
        self.stream = sys.stderr
        super().emit(record)


def start_logging(as_json: bool = False, verbose: bool = False) -> None:
    """Configure the root logger. `verbose` adds the records of the Kafka clients and of Faust."""
    handler = _StandardErrorHandler()
    handler.setFormatter(_JsonFormatter() if as_json else _TextFormatter())
    logging.basicConfig(level=logging.INFO, handlers=[handler], force=True)
    logging.captureWarnings(True)
    for name in CLIENT_LOGGER_NAMES:
        logging.getLogger(name).setLevel(logging.INFO if verbose else logging.CRITICAL)
    logging.getLogger("needstream.streaming.consumer").setLevel(logging.INFO if verbose else logging.WARNING)
    # `connect_client` reads this logger to report why a connection failed.
    connection_logger = logging.getLogger("kafka.net.manager")
    connection_logger.setLevel(logging.WARNING)
    connection_logger.propagate = verbose
    connection_logger.addHandler(logging.NullHandler())
