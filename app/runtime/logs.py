"""Logging configuration. Each event is one line on standard error, as JSON or as text."""

import datetime
import logging
import sys

from pydantic_core import to_json

from facespace.app.runtime import request_context
from facespace.app.settings import Settings


def configure_logging(settings: Settings) -> None:
    use_text_format = settings.log_format == "text" or (settings.log_format == "auto" and sys.stderr.isatty())
    handler = logging.StreamHandler()
    handler.setFormatter(
        _TextFormatter("%(asctime)s %(levelname)s %(message)s") if use_text_format else _JsonFormatter()
    )
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    # Skip record attributes that are never output, as the Optimization section of the Logging HOWTO describes.
    logging._srcfile = None
    logging.logThreads = False
    logging.logMultiprocessing = False
    for name in ("facespace", "uvicorn"):
        logging.getLogger(name).setLevel(settings.log_level.upper())


class _TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        context = request_context.current.get(None)
        return super().formatMessage(record) + (f" [{context.id}]" if context else "")


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.datetime.fromtimestamp(record.created, datetime.UTC),
            "level": record.levelname.lower(),
            "pid": record.process,
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if context := request_context.current.get(None):
            entry["request_id"] = context.id
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return to_json(entry).decode()
