"""Rules that map an input's columns to post fields, and the matcher that selects a source by its headers.

A path such as "user.screen_name" addresses nested JSON, or names a flat column. Case, spaces and punctuation in a
header are ignored. A field takes the value of its first rule that gives one.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import polars as pl

from needstream.core.errors import NeedstreamError
from needstream.posts.schema import ERROR_COLUMN
from needstream.text.cleaning import IS_NON_ASCII, transform_matching

OBJECT = "\x00"  # the cell value that represents a nested object or list

Path = tuple[str, ...]  # a header, then the nested keys within its value
_PLACEHOLDER_PATTERN = r"\{([^}]*)\}"
_PADDING = f" \t\r\n\u00a0\u200b\ufeff{OBJECT}"


@dataclass(frozen=True)
class Template:
    """A rule that substitutes {paths} into `text`. Without placeholders, it is a constant."""

    text: str


@dataclass(frozen=True)
class When:
    """A rule that gives `value` if the cell at `path` is nonempty and matches `pattern` (with `unless`, does not)."""

    path: str
    value: str
    pattern: str = ""
    unless: bool = False


Rule = str | tuple[str, ...] | Template | When  # a tuple means the first of its paths that the input has


@dataclass(frozen=True)
class Source:
    """A vendor's format. It matches if all the space-separated headers of any one of `markers` are present."""

    name: str
    markers: tuple[str, ...]
    fields: dict[str, list[Rule]]


@dataclass(frozen=True)
class ColumnMapping:
    """The rules of a source whose headers the input has, as (field, rule, resolved paths)."""

    source: str
    rules: tuple[tuple[str, Rule, tuple[Path, ...]], ...]
    fields: tuple[str, ...]

    @property
    def paths(self) -> list[Path]:
        return list(dict.fromkeys(path for _, _, paths in self.rules for path in paths))

    def get_headers(self, field: str) -> list[str]:
        rules = [(rule, paths) for name, rule, paths in self.rules if name == field and not isinstance(rule, When)]
        return [".".join(path) for _, paths in rules for path in paths]

    def extract(self, read_column: Callable[[Path], pl.Series], positions: Sequence[int]) -> pl.DataFrame:
        """Return `position` and one text column per field, with null for an empty cell."""
        cells = pl.DataFrame(
            {
                "position": pl.Series(positions, dtype=pl.UInt32),
                **{str(path): _normalize_unicode(read_column(path)) for path in self.paths},
            }
        )
        values: dict[str, list[pl.Expr]] = {field: [] for field in self.fields}
        for field, rule, paths in self.rules:
            values[field].append(
                _build_rule_expression(rule, [pl.nth(cells.get_column_index(str(path))) for path in paths])
            )
        null_expression = [pl.lit(None, pl.String)]
        return cells.select(
            "position", **{field: pl.coalesce(expressions or null_expression) for field, expressions in values.items()}
        )


class SchemaMatcher:
    """Selects the first of `sources` that matches; the last matches any input. `columns` holds user overrides."""

    def __init__(self, sources: Sequence[Source], required: Sequence[str], columns: Mapping[str, str]) -> None:
        self.sources, self.required, self.columns = sources, required, columns
        self.get_mapping = lru_cache(maxsize=1024)(self._build_mapping)

    def is_vendor(self, mapping: ColumnMapping) -> bool:
        return mapping.source != self.sources[-1].name

    def is_complete(self, headers: Iterable[str]) -> bool:
        return not self.find_missing_fields(self.get_mapping(tuple(headers)))

    def find_missing_fields(self, mapping: ColumnMapping) -> list[str]:
        """Return the required fields without a column.

        A vendor's post may have only a title. In a plain table, allowing that would mask an unrecognized text column.
        """
        has_title = self.is_vendor(mapping) and mapping.get_headers("title")
        return [field for field in self.required if not (mapping.get_headers(field) or (field == "text" and has_title))]

    def score_header(self, cells: Iterable[str | None]) -> tuple[bool, int]:
        """Score `cells` as a header row: whether it has all required fields, and the number of known columns."""
        mapping = self._build_mapping(tuple(cell for cell in cells if cell and len(cell) < 200))
        return not self.find_missing_fields(mapping), len(mapping.paths)

    def get_validation_error(self, headers: Sequence[str]) -> str | None:
        """Return what is wrong with `headers` and the remedy, or None."""
        mapping, known_headers = self.get_mapping(tuple(headers)), {normalize_header(header) for header in headers}
        for field, header in self.columns.items():
            if field not in mapping.fields and normalize_header(header) in known_headers:
                fields = ", ".join(self.assignable_fields)
                return f"in columns (--column), {field}={header} names no field. The fields are {fields}."
            if field in mapping.fields and header and not mapping.get_headers(field):
                return f"there is no column {header!r}. {_describe_headers(headers)}"
        if missing := self.find_missing_fields(mapping):
            remedy = f"Set columns (--column {missing[0]}=HEADER)."
            return f"there is no {missing[0]} column. {_describe_headers(headers)} {remedy}"
        return None

    def require_mapping(self, headers: Sequence[str], name: str) -> ColumnMapping:
        if error := self.get_validation_error(headers):
            raise NeedstreamError(f"{name}: {error}")
        return self.get_mapping(tuple(headers))

    @property
    def assignable_fields(self) -> list[str]:
        return [field for field in self.sources[-1].fields if field not in ("skip", ERROR_COLUMN, "client_date")]

    def _build_mapping(self, headers: tuple[str, ...]) -> ColumnMapping:
        # "_id" and "id" normalize to the same name. The shorter header wins, whatever their order.
        known_headers = {
            normalize_header(header): header
            for header in sorted(headers, key=lambda name: (len(name), name), reverse=True)
        }
        known_headers.pop("", None)
        top_level_names = known_headers.keys() | {normalize_header(header.split(".")[0]) for header in headers}
        source = next(
            source
            for source in self.sources
            if any(
                all(normalize_header(name) in top_level_names for name in marker.split()) for marker in source.markers
            )
        )
        rules = []
        for field, defaults in source.fields.items():
            user_header = "" if field == "client_date" and "date" in self.columns else self.columns.get(field)
            for rule in (
                []
                if user_header == ""
                else [user_header]
                if user_header and _resolve_path(user_header, known_headers)
                else defaults
            ):
                if (paths := _resolve_rule_paths(rule, known_headers)) is not None:
                    rules.append((field, rule, paths))
        return ColumnMapping(source.name, tuple(rules), tuple(source.fields))


@lru_cache(maxsize=4096)
def normalize_header(header: str) -> str:
    """Remove case, spaces and punctuation: ' Full Text ' -> 'fulltext'."""
    return re.sub(r"[\W_]+", "", header.casefold())


def _resolve_path(path: str, known_headers: Mapping[str, str]) -> Path | None:
    if flat_header := known_headers.get(normalize_header(path)):
        return (flat_header,)
    keys = path.split(".")
    for depth in range(len(keys) - 1, 0, -1):
        if parent_header := known_headers.get(normalize_header("".join(keys[:depth]))):
            return (parent_header, *keys[depth:])
    return None


def _resolve_rule_paths(rule: Rule, known_headers: Mapping[str, str]) -> tuple[Path, ...] | None:
    if isinstance(rule, tuple):
        return next(((path,) for name in rule if (path := _resolve_path(name, known_headers))), None)
    names = (
        re.findall(_PLACEHOLDER_PATTERN, rule.text)
        if isinstance(rule, Template)
        else [rule.path if isinstance(rule, When) else rule]
    )
    paths = tuple(path for name in names if (path := _resolve_path(name, known_headers)))
    return paths if len(paths) == len(names) else None


def _build_rule_expression(rule: Rule, cells: list[pl.Expr]) -> pl.Expr:
    if isinstance(rule, When):
        return pl.when(cells[0] != "", cells[0].str.contains(rule.pattern) != rule.unless).then(pl.lit(rule.value))
    stripped_cells = [cell.str.strip_chars(_PADDING).replace("", None) for cell in cells]
    if isinstance(rule, Template):
        return (
            pl.format(re.sub(_PLACEHOLDER_PATTERN, "{}", rule.text), *stripped_cells)
            if stripped_cells
            else pl.lit(rule.text)
        )
    return stripped_cells[0]


def _normalize_unicode(cells: pl.Series) -> pl.Series:
    """Apply NFC, since macOS may save an accent as a separate combining character."""
    return transform_matching(cells, IS_NON_ASCII, lambda accented: accented.str.normalize("NFC"))


def _describe_headers(headers: Sequence[str]) -> str:
    quoted_headers = [repr(header[:30]) for header in headers if header]
    return f"The headers are {', '.join(quoted_headers[:30])}{' and more' if len(quoted_headers) > 30 else ''}."
