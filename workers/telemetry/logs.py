"""Writes log records as text or JSON, each with the queue and the message that it is about."""

import json
import logging
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from workers.core.current import running_lease
from workers.core.modules import OUR_PACKAGES
from workers.core.settings import Settings
from workers.telemetry import tracing

_STANDARD_ATTRIBUTES = {*vars(logging.makeLogRecord({})), "message", "asctime"}
# What a terminal obeys, what ends a line, what reverses text, and what cannot be encoded.
_CONTROLS = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

_handler: logging.Handler | None = None
_queue = ""


def configure(settings: Settings) -> None:
    """Log to standard error, unless this process has set up logging for itself."""
    global _handler
    root, level = logging.getLogger(), settings.log_level.upper()
    if _handler:
        root.removeHandler(_handler)
    _handler = logging.StreamHandler()
    _handler.setFormatter(_Json() if settings.log_format == "json" else _Text())
    _handler.addFilter(_is_not_yet_shown)
    _handler.addFilter(_add_context)
    for package in OUR_PACKAGES:
        logging.getLogger(package).setLevel(level)
    if not root.handlers:
        root.setLevel(level)
    _attach(_handler)


@contextmanager
def open_to_the_app() -> Iterator[None]:
    """Leave the root logger bare while the app is imported, or its `basicConfig` is ignored."""
    if not _handler:
        yield
        return
    logging.getLogger().removeHandler(_handler)
    usual, logging.lastResort = logging.lastResort, _handler
    try:
        yield
    finally:
        logging.lastResort = usual
        _attach(_handler)


def set_queue(key: str) -> None:
    """Mark every record of this process with the queue that it serves."""
    global _queue
    _queue = key


def escape(text: str) -> str:
    """Make text safe to show as part of one line on a terminal."""
    return _CONTROLS.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def name_subject(record: logging.LogRecord) -> None:
    """Begin one of our messages with what it is about, since the app's format may not show that."""
    _add_context(record)
    if subject := _subject(record):
        # As an argument, since error trackers group records by their template.
        template, args = (record.msg, record.args) if record.args else ("%s", (record.msg,))
        record.msg = f"[%s] {template}"
        record.args = (subject, *args) if isinstance(args, tuple) else (subject, args)


def bare_message(record: logging.LogRecord) -> str:
    """The message without what `name_subject` put before it."""
    text = record.getMessage()
    return text.removeprefix(f"[{_subject(record)}] ") if is_ours(record.name) else text


def is_ours(logger: str) -> bool:
    return logger.partition(".")[0] in OUR_PACKAGES


def _attach(ours: logging.Handler) -> None:
    root = logging.getLogger()
    if not root.handlers:
        root.addHandler(ours)
    for handler in root.handlers:
        handler.addFilter(_add_context)
    # By default `dictConfig` silences every logger that exists, which would hide failed handlers.
    for name, logger in list(root.manager.loggerDict.items()):
        if isinstance(logger, logging.Logger) and is_ours(name):
            logger.disabled = False


def _is_not_yet_shown(record: logging.LogRecord) -> bool:
    """False if a handler of the app's writes this record to the console too."""
    logger: logging.Logger | None = logging.getLogger(record.name)
    while logger:
        for handler in logger.handlers:
            if (
                handler is not _handler
                and isinstance(handler, logging.StreamHandler)
                and not isinstance(handler, logging.FileHandler)
                and handler.level <= record.levelno
                and handler.filter(record)  # Django's passes nothing unless DEBUG is on
            ):
                return False
        logger = logger.parent
    return True


def _add_context(record: logging.LogRecord) -> bool:
    lease = running_lease.get()
    vars(record).setdefault("queue", lease.queue if lease else _queue)
    vars(record).setdefault("message_id", lease.id if lease else "")
    vars(record).setdefault("task", (lease and lease.task) or "")
    return True


def _subject(record: logging.LogRecord) -> str:
    about = (vars(record).get(name) for name in ("queue", "task", "message_id"))
    return escape(" ".join(str(part) for part in about if part))


class _Text(logging.Formatter):
    converter = staticmethod(time.gmtime)
    default_msec_format = "%s.%03dZ"

    def format(self, record: logging.LogRecord) -> str:
        subject = " ".join(str(part) for part in (record.process, _subject(record)) if part)
        parts = [bare_message(record)]
        if record.exc_info:
            parts.append(self.formatException(record.exc_info))
        if record.stack_info:
            parts.append(record.stack_info)
        # Later lines are indented, so that no text can pass for a record of its own.
        text = "\n    ".join(map(escape, "\n".join(parts).rstrip("\n").split("\n")))
        return f"{self.formatTime(record)} {record.levelname:<7} [{subject}] {text}"


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        moment = datetime.fromtimestamp(record.created, UTC)
        entry: dict[str, object] = {
            "time": moment.isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": record.process,
            "message": bare_message(record),
        }
        if ids := tracing.current_ids():
            entry["trace_id"], entry["span_id"] = ids
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        if record.stack_info:
            entry["stack"] = record.stack_info
        for name, value in vars(record).items():
            if name not in _STANDARD_ATTRIBUTES and not (isinstance(value, str) and not value):
                entry.setdefault(str(name), _jsonable(value))
        return json.dumps(entry, default=str)


def _jsonable(value: object) -> object:
    """One odd `extra` (a cycle, NaN, a tuple as a key) must not cost the whole record."""
    try:
        json.dumps(value, default=str, allow_nan=False)
    except (TypeError, ValueError):
        return repr(value)
    return value
