"""Parse JSON records from files and Kafka messages. Each record is matched to a source separately.

A file is streamed: it is split by line, or into the items of its top-level list.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, compress
from typing import IO, Any

import msgspec
import numpy as np
import polars as pl

from needstream.core.errors import NeedstreamError
from needstream.posts.files import InputFile, create_corrupt_file_error, read_blocks, to_raw_bytes
from needstream.posts.limits import MAX_JSON_DEPTH, MAX_ROW_BYTES
from needstream.posts.mapping import ColumnMapping, Path, SchemaMatcher
from needstream.posts.raw_batches import RawBatch, build_text_column, iter_batches, merge_errors
from needstream.posts.schema import TOO_LONG

PAGE_KEYS = ["data", "children", "statuses", "tweets", "posts", "reviews", "results", "items", "records", "rows"]
TRUNCATED_JSON = "its JSON stops in the middle"
_ENVELOPES = ("payload", "meta", "delete")  # too generic to identify a source without their nested keys
_WRAPPER_KEYS = frozenset((*PAGE_KEYS, *_ENVELOPES))
_TOO_DEEP = f"its JSON is nested more than {MAX_JSON_DEPTH} deep"
_NOT_AN_OBJECT = "it is not a JSON object"
_EMPTY_PAGE = {"meta.result_count": 0}
_Record = dict[str, Any]

_BLOCK_SIZE = 1 << 20
_PAGE_KEY_PATTERN = re.compile(rf'"(?:{"|".join(PAGE_KEYS)})"\s*:\s*$'.encode())
_DEPTH_CHANGES = np.zeros(256, np.int8)
_DEPTH_CHANGES[list(b"[{")], _DEPTH_CHANGES[list(b"]}")] = 1, -1
_IS_STRUCTURAL_BYTE = np.isin(np.arange(256), list(b'[]{}",'))


def parse_json_records(
    values: Sequence[bytes | None], get_location: Callable[[int], str], matcher: SchemaMatcher
) -> RawBatch:
    """Parse `values` into rows. A value that is a page of records gives one row per record."""
    decoded = list(map(decode_json_value, values))
    records: list[Any] = decoded
    value_indices: Sequence[int] = range(len(values))
    if set(map(type, decoded)) - {dict} or not _WRAPPER_KEYS.isdisjoint(chain(*records)):
        pages = [[value] if isinstance(value, str) else _extract_records(value, matcher) for value in decoded]
        records, value_indices = list(chain(*pages)), [index for index, page in enumerate(pages) for _ in page]

    errors: dict[int, str] = {}
    positions_by_keys: defaultdict[tuple[str, ...], list[int]] = defaultdict(list)
    for position, record in enumerate(records):
        if type(record) is dict:
            positions_by_keys[tuple(record)].append(position)
        else:
            error = decoded[value_indices[position]]
            errors[position] = error if isinstance(error, str) else _NOT_AN_OBJECT
    positions_by_mapping: defaultdict[ColumnMapping, list[int]] = defaultdict(list)
    for keys, positions in positions_by_keys.items():
        mapping = matcher.get_mapping(keys)
        if not matcher.is_vendor(mapping) and (missing := matcher.find_missing_fields(mapping)):
            errors.update(dict.fromkeys(positions, f"it has no {missing[0]} field"))
        else:
            positions_by_mapping[mapping] += positions
    frames = []
    for mapping, positions in positions_by_mapping.items():
        positions.sort()
        frames.append(mapping.extract(partial(_read_column, [records[position] for position in positions]), positions))

    def get_raw_bytes(position: int) -> bytes | None:
        is_paged = value_indices[max(position - 1, 0) : position + 2].count(value_indices[position]) > 1
        return msgspec.json.encode(records[position]) if is_paged else values[value_indices[position]]

    frame = merge_errors(frames, errors, matcher.sources[-1].fields)
    return RawBatch(
        frame, list(positions_by_mapping), lambda position: get_location(value_indices[position]), get_raw_bytes
    )


def decode_json_value(value: bytes | None) -> _Record | list[Any] | str:
    """Return the decoded object or list, or else an error message, which never quotes `value`."""
    if not value:
        return "it is empty" if value is not None else "it is a tombstone"
    if len(value) > MAX_ROW_BYTES:
        return TOO_LONG
    try:
        try:
            decoded = msgspec.json.decode(value)
        except msgspec.DecodeError as error:
            if (decoded := _decode_leniently(value)) is None:
                return TRUNCATED_JSON if "truncated" in str(error) else "it is not valid JSON"
    except UnicodeError:
        return "it is not UTF-8"
    except RecursionError:
        return _TOO_DEEP
    if not isinstance(decoded, dict | list):
        return _NOT_AN_OBJECT
    if len(value) > 2 * MAX_JSON_DEPTH and _count_brackets(value) > MAX_JSON_DEPTH and _is_too_deep(decoded):
        return _TOO_DEEP
    return decoded


def _decode_leniently(value: bytes) -> Any:
    """Accept what real producers write: NaN, a byte-order mark, raw tabs, and lone surrogates from truncation."""
    text = value.decode("utf-8-sig")
    try:
        decoded = json.loads(text, strict=False, parse_constant=lambda _: None)
        return json.loads(json.dumps(decoded, ensure_ascii=False).encode("utf-8", "ignore"))
    except ValueError:
        return None


def _count_brackets(value: bytes) -> int:
    return value.count(b"{") + value.count(b"[") if value.rfind(b"{") > 0 or b"[" in value else 0


def _is_too_deep(value: object) -> bool:
    level: list[Any] = [value]
    for _ in range(MAX_JSON_DEPTH):
        children = (item for parent in level for item in (parent.values() if type(parent) is dict else parent))
        if not (level := [item for item in children if type(item) in (dict, list)]):
            return False
    return True


def _extract_records(value: object, matcher: SchemaMatcher) -> list[object]:
    """Return the records in `value`. A list without any object gives one error, whatever its length."""
    records = list(_unwrap_records(value, matcher)) or [_EMPTY_PAGE]
    return records if dict in map(type, records) else records[:1]


def _unwrap_records(value: object, matcher: SchemaMatcher) -> Iterator[object]:
    if isinstance(value, list):
        for item in value:
            yield from _unwrap_records(item, matcher)
    elif not isinstance(value, dict) or _WRAPPER_KEYS.isdisjoint(value) or matcher.is_complete(value):
        yield value
    else:
        envelopes = [key for key in _ENVELOPES if isinstance(value.get(key), dict)]
        flattened = value | {f"{key}.{inner}": item for key in envelopes for inner, item in value[key].items()}
        page_key = next((key for key in (*PAGE_KEYS, "payload") if isinstance(value.get(key), dict | list)), None)
        if page_key is None or (page_key == "payload" and matcher.is_vendor(matcher.get_mapping(tuple(flattened)))):
            yield flattened
        else:  # Kafka Connect, too, puts a record under "payload"
            yield from _unwrap_records(value[page_key], matcher)


def _read_column(records: list[Any], path: Path) -> pl.Series:
    key = path[0]
    return build_text_column([record.get(key) for record in records], path[1:])


def read_json_batches(file: InputFile, text: IO[str], matcher: SchemaMatcher, *, by_line: bool) -> Iterator[RawBatch]:
    values, unit = (_iter_lines(text, file.name), "line") if by_line else (_iter_items(text, file.name), "item")
    for batch_index, batch in enumerate(iter_batches(values)):
        get_location = partial(_format_location, f"{file.name}, {unit}", batch)
        raw_batch = parse_json_records([value for _, value in batch], get_location, matcher)
        if (
            not batch_index
            and not raw_batch.mappings
            and isinstance(first_record := decode_json_value(batch[0][1]), dict)
        ):
            matcher.require_mapping(list(first_record), file.name)
        yield raw_batch


def _format_location(name: str, batch: list[tuple[int, bytes]], index: int) -> str:
    return f"{name} {batch[index][0]}"


def _iter_lines(text: IO[str], name: str) -> Iterator[tuple[int, bytes]]:
    previous_line_count = 0
    for block in read_blocks(text):
        lines = to_raw_bytes(block).splitlines() or [b""]
        if not block.endswith(("\n", "\r")) and lines[-1].strip() and decode_json_value(lines[-1]) == TRUNCATED_JSON:
            raise create_corrupt_file_error(name, f"it stops in the middle of line {previous_line_count + len(lines)}")
        yield from compress(enumerate(lines, previous_line_count + 1), map(bytes.strip, lines))
        previous_line_count += len(lines)


def _iter_items(text: IO[str], name: str) -> Iterator[tuple[int, bytes]]:
    """Yield the numbered items of a top-level list or a page's list, and any other top-level object as one item."""
    pending, depth, item_count = b"", 0, 0  # `pending` starts outside any string, at this depth
    list_depth, is_paged = 0, False
    for block in iter(partial(text.read, _BLOCK_SIZE), ""):
        pending += to_raw_bytes(block)
        start = 0
        for offset, byte, depth_after in _iter_structural_bytes(pending, depth):
            value = None
            if list_depth:
                if depth_after < list_depth or (depth_after == list_depth and byte == ord(",")):
                    value, list_depth = pending[start:offset], list_depth if depth_after == list_depth else 0
            elif byte == ord("[") and (
                depth_after == 1
                or (depth_after == 2 and _PAGE_KEY_PATTERN.search(pending[max(0, offset - 80) : offset]))
            ):
                value, list_depth, is_paged = b"", depth_after, depth_after == 2
            elif depth_after <= 0:
                value, is_paged = b"" if is_paged or byte == ord(",") else pending[start : offset + 1], False
            if value is not None:
                start, depth = offset + 1, depth_after
                if value := value.strip():
                    item_count += 1
                    yield item_count, value
        pending = pending[start:]
        if len(pending) > MAX_ROW_BYTES:
            raise NeedstreamError(
                f"{name}, item {item_count + 1}: it is longer than {MAX_ROW_BYTES >> 20} MB, or unterminated."
            )
    if depth or pending.strip():
        raise create_corrupt_file_error(name, f"its JSON ends after item {item_count}")


def _iter_structural_bytes(data: bytes, depth: int) -> Iterator[tuple[int, int, int]]:
    """Return (offset, byte, depth after it) for the brackets and commas up to depth 2."""
    codes = np.frombuffer(data.replace(b"\\\\", b"  ").replace(b'\\"', b"  "), np.uint8)
    offsets = np.flatnonzero(_IS_STRUCTURAL_BYTE[codes])
    quotes = codes[offsets] == ord('"')
    offsets = offsets[~quotes & (np.cumsum(quotes) % 2 == 0)]
    depths = depth + np.cumsum(_DEPTH_CHANGES[codes[offsets]])
    shallow_offsets = offsets[depths <= 2]
    return zip(shallow_offsets.tolist(), codes[shallow_offsets].tolist(), depths[depths <= 2].tolist(), strict=True)
