"""Corrections to intent labels. Their ordered log is the complete state of online learning."""

from collections.abc import Sequence

import msgspec

from needstream.core.errors import NeedstreamError
from needstream.store.keys import CORRECTIONS_KEY
from needstream.store.protocol import Store, update_blob

LABELS = ("positive", "negative", "wish")

MAX_TEXT_LENGTH = 50_000


class Correction(msgspec.Struct, frozen=True, omit_defaults=True):
    """A text with the correct value of one or more labels, or a reset, which discards all earlier corrections."""

    text: str = ""
    positive: bool | None = None
    negative: bool | None = None
    wish: bool | None = None
    unknown: bool | None = None  # True sets `positive` and `negative` to False unless they are given
    reset: bool = False

    def __post_init__(self) -> None:
        if self.reset:
            if self.text or self.labels:
                raise ValueError("a reset takes no text and no labels")
        elif len(self.text) > MAX_TEXT_LENGTH:
            raise ValueError(f"the text has {len(self.text):,} characters, and the limit is {MAX_TEXT_LENGTH:,}")
        elif not any(character.isalnum() for character in self.text):
            raise ValueError("a correction needs a text with words in it")
        elif not self.labels:
            raise ValueError("a correction needs a value for positive, negative or wish")

    @property
    def labels(self) -> dict[str, bool]:
        implied = {"positive": False, "negative": False} if self.unknown else {}
        return implied | {name: value for name in LABELS if (value := getattr(self, name)) is not None}


def decode_correction(message: bytes | None) -> Correction:
    """Decode one JSON object. Labels may be true and false, or 1 and 0."""
    try:
        return msgspec.json.decode(message or b"", type=Correction, strict=False)
    except (ValueError, RecursionError) as error:
        raise NeedstreamError(f"Not a correction: {error}") from error


def get_active_corrections(log: Sequence[Correction]) -> list[Correction]:
    """Return the corrections after the last reset in `log`."""
    start = max((index + 1 for index, correction in enumerate(log) if correction.reset), default=0)
    return list(log[start:])


def read_stored_corrections(store: Store) -> list[Correction]:
    return _decode_log(store.get(CORRECTIONS_KEY))


def add_corrections(store: Store, corrections: Sequence[Correction]) -> list[Correction]:
    """Append `corrections` to the stored log, unless it already ends with them. Return the log."""

    def append_corrections(log: list[Correction]) -> list[Correction]:
        if not corrections or log[-len(corrections) :] == list(corrections):
            return log
        return get_active_corrections([*log, *corrections])

    return update_blob(store, CORRECTIONS_KEY, _decode_log, append_corrections)


def _decode_log(blob: bytes | None) -> list[Correction]:
    return msgspec.json.decode(blob or b"[]", type=list[Correction])
