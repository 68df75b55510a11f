"""Structured logs on standard error. They hold ids, and never keys, addresses or bodies."""

import logging
import sys

import msgspec
import structlog

from waybill_engine.config.settings import LogSettings


def configure_logs(settings: LogSettings) -> None:
    readable = settings.format == "text" or (settings.format == "auto" and sys.stderr.isatty())
    encode = msgspec.json.Encoder(enc_hook=repr).encode
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso", key="at"),
            structlog.processors.format_exc_info,  # this formatter never shows local variables
            structlog.dev.ConsoleRenderer(timestamp_key="at")
            if readable
            else lambda _, __, event: encode(event).decode(),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(settings.level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    logging.basicConfig(level=logging.WARNING, handlers=[_Forward()], force=True)


class _Forward(logging.Handler):
    """Write the warnings of other libraries in our log format."""

    def emit(self, record: logging.LogRecord) -> None:
        structlog.get_logger().warning(
            "library", logger=record.name, text=record.getMessage(), exc_info=record.exc_info
        )
