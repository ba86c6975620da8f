"""tifffile logs damage and carries on with what is left. Here it becomes an error."""

import logging
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import tifffile

from resizecli.errors import FormatError
from resizecli.formats.common.content import DAMAGE_HINT

# Tags without which the samples, or the axes they lie along, would be misread.
_ESSENTIAL_TAGS = frozenset(
    (256, 257, 258, 259, 262, 266, 270, 273, 274, 277, 278, 279, 284, 317, 320, 322, 323, 324, 325, 338, 339, 347, 530)
)
_listening = threading.local()


def damaged(detail: str) -> FormatError:
    return FormatError(f"the TIFF is cut short or damaged: {detail}", DAMAGE_HINT)


def _keep_if_listening(record: logging.LogRecord) -> bool:
    records = getattr(_listening, "records", None)
    if records is not None:
        records.append(record)
    return records is None


tifffile.logger().addFilter(_keep_if_listening)


@contextmanager
def complaints(notes: list[str]) -> Iterator[None]:
    """Raise for what tifffile logs as errors in this thread; faulty metadata only adds a note."""
    _listening.records = records = []  # type: ignore[var-annotated]
    try:
        yield
    finally:
        _listening.records = None
    for record in records:
        message = record.getMessage()
        tag = re.search(r"TiffTag (\d+)", message)
        if tag and int(tag[1]) not in _ESSENTIAL_TAGS:
            note = f"TIFF tag {tag[1]} is faulty and was left out"
            if note not in notes:
                notes.append(note)
        elif record.levelno >= logging.ERROR and "shaped series" not in message:
            raise damaged(f"tag {tag[1]} cannot be read" if tag else re.sub(r"<tifffile\.[^>]*> ?", "", message))
