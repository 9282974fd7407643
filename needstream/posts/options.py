"""Options for reading an input whose format cannot be inferred."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from needstream.core.errors import NeedstreamError

DATE_ORDERS = ("dmy", "mdy", "ymd")


@dataclass(frozen=True)
class ReadOptions:
    """Overrides for what the readers otherwise infer from an input.

    Attributes:
        columns: The header of each field, as in {"text": "Verbatim"}. An empty header ignores the field.
        source: The source of rows that have none. Ids must be unique per source.
        date_order: "dmy", "mdy" or "ymd", for dates such as 03/04/21.
        decimal_mark: "." or ",", for numbers such as 1,234 in tables other than posts.
        encoding: The text encoding, if not UTF-8, UTF-16 or Windows-1252.
        kept_from: Posts of earlier months are rejected. A workspace sets it from its retention.

    Raises:
        NeedstreamError: `date_order`, `decimal_mark` or `encoding` is invalid.

    Examples:
        >>> options = needstream.ReadOptions(columns={"text": "Verbatim"}, date_order="dmy")
        >>> needstream.check_posts("survey.xlsx", options=options).read
        20
    """

    columns: Mapping[str, str] = field(default_factory=dict)
    source: str | None = None
    date_order: str | None = None
    decimal_mark: str | None = None
    encoding: str | None = None
    kept_from: int = 0

    def __post_init__(self) -> None:
        if self.date_order not in (None, *DATE_ORDERS):
            raise NeedstreamError(f"date_order (--date-order) must be dmy, mdy or ymd, not {self.date_order!r}.")
        if self.decimal_mark not in (None, ".", ","):
            raise NeedstreamError(f"decimal_mark (--decimal-mark) must be '.' or ',', not {self.decimal_mark!r}.")
        try:
            "text".encode(self.encoding or "utf-8")
        except LookupError:
            raise NeedstreamError(
                f"encoding (--encoding) {self.encoding!r} is unknown. Try utf-8, utf-16 or cp1252."
            ) from None


DEFAULT_OPTIONS = ReadOptions()
