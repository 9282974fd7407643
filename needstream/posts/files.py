"""Find input files in directories, archives, compressed files and standard input, and open them as text."""

import bz2
import gzip
import io
import lzma
import re
import shutil
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path, PurePath
from tempfile import TemporaryDirectory
from typing import IO, Any

from needstream.core.errors import NeedstreamError
from needstream.posts.limits import MAX_ARCHIVE_DEPTH, MAX_ROW_BYTES, MAX_WORKBOOK_BYTES

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh[1-9]1AY": bz2.open,
    b"\xfd7zXZ": lzma.open,
    # Reddit's dumps need a window of 2 GiB. Parallel zstd starts with a skippable frame.
    rb"\(\xb5/\xfd|P\*M\x18": partial(zstd.ZstdFile, options={zstd.DecompressionParameter.window_log_max: 31}),
}
_CORRUPTION_ERRORS = (EOFError, zlib.error, gzip.BadGzipFile, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile)
_COMPRESSION_SUFFIXES = r"(?:\.(?:gz|zstd?|bz2|xz|zip))*$"
_DATA_SUFFIX = r"\.(?:csv|tsv|tab|txt|xlsx?|xlsm|json|jsonl|ndjson|parquet|pq)"
_IGNORED_NAME_PATTERN = r"(?i)[._]|~\$|(?:readme|licen[cs]e)\b"

UNICODE_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
UNDECODABLE = "it holds bytes that are not text in the file's encoding (name another with --encoding)"
_BLOCK_SIZE = 1 << 17


@dataclass(frozen=True)
class InputFile:
    """A file that can be opened repeatedly. `path` is set if its bytes are on disk uncompressed."""

    name: str
    opener: Callable[[], AbstractContextManager[IO[bytes]]]
    path: Path | None = None

    @property
    def suffix(self) -> str:
        return PurePath(re.sub(_COMPRESSION_SUFFIXES, "", self.name.lower(), count=1)).suffix

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        try:
            with self.opener() as stream:
                yield stream
        except _CORRUPTION_ERRORS as error:
            raise create_corrupt_file_error(self.name, error) from error

    def read_head(self, size: int) -> bytes:
        with self.open() as stream:
            return stream.read(size)

    @contextmanager
    def get_local_path(self) -> Iterator[Path]:
        """Yield `path`, or the path of a temporary copy."""
        if self.path:
            yield self.path
            return
        with TemporaryDirectory(prefix="needstream-") as directory:
            copy = Path(directory, "input")
            with self.open() as stream, copy.open("wb") as target:
                shutil.copyfileobj(stream, target)
            yield copy


def create_corrupt_file_error(name: str, error: object) -> NeedstreamError:
    return NeedstreamError(f"{name} is truncated or corrupt ({error}). Download or export it again.")


def strip_extensions(path: str | Path) -> str:
    """Return the file name without data and compression suffixes: 'exports/Lip Balm.csv.gz' -> 'Lip Balm'."""
    return re.sub(f"(?i)(?:{_DATA_SUFFIX})?{_COMPRESSION_SUFFIXES}", "", Path(path).absolute().name, count=1)


def find_files(inputs: Sequence[str | Path]) -> Iterator[InputFile]:
    """Yield each data file, decompressed. A file can be opened only until the next one is requested."""
    if missing := [name for name in inputs if str(name) != "-" and not Path(name).exists()]:
        raise NeedstreamError(f"{missing[0]}: there is no such file or directory.")
    for path in map(Path, inputs):
        if str(path) == "-":
            yield from _unpack_copy(InputFile("standard input", lambda: sys.stdin.buffer))
        elif path.is_dir():
            paths = [
                file for file in sorted(path.rglob("*")) if _is_data_file(file.relative_to(path)) and file.is_file()
            ]
            for file in _require_files([file for file in paths if file.stat().st_size], str(path)):
                yield from _unpack(_create_local_file(str(file), file))
        elif path.is_file():
            yield from _unpack(_create_local_file(str(path), path))
        else:
            yield from _unpack_copy(InputFile(str(path), _create_local_file(str(path), path).opener))


def _create_local_file(name: str, path: Path) -> InputFile:
    return InputFile(name, lambda: path.open("rb"), path)


def _unpack_copy(pipe: InputFile) -> Iterator[InputFile]:
    with pipe.get_local_path() as copy:  # a pipe can be read only once
        yield from _unpack(_create_local_file(pipe.name, copy))


def _unpack(file: InputFile, depth: int = 0) -> Iterator[InputFile]:
    if depth > MAX_ARCHIVE_DEPTH:
        raise NeedstreamError(f"{file.name} nests more than {MAX_ARCHIVE_DEPTH} archives. Extract it first.")
    head = file.read_head(8)
    if decompress := next((opener for magic, opener in _DECOMPRESSORS.items() if re.match(magic, head)), None):
        yield from _unpack(InputFile(file.name, partial(_open_decompressed, file, decompress)), depth + 1)
    elif head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        try:
            with file.get_local_path() as path, zipfile.ZipFile(path) as archive:
                yield from _unpack_zip(_create_local_file(file.name, path), archive, depth + 1)
        except (zipfile.BadZipFile, NotImplementedError) as error:
            raise create_corrupt_file_error(file.name, error) from error
    else:
        yield file


def _unpack_zip(file: InputFile, archive: zipfile.ZipFile, depth: int) -> Iterator[InputFile]:
    members = sorted(archive.infolist(), key=lambda member: member.filename)
    if any(member.flag_bits & 1 for member in members):
        raise NeedstreamError(f"{file.name} needs a password. Extract it first.")
    if "[Content_Types].xml" in archive.namelist():
        if sum(member.file_size for member in members) > MAX_WORKBOOK_BYTES:
            raise NeedstreamError(
                f"{file.name} decompresses to more than {MAX_WORKBOOK_BYTES >> 30} GB. Save it as CSV."
            )
        yield file
        return
    data_members = [member for member in members if member.file_size and _is_data_file(PurePath(member.filename))]
    for member in _require_files(data_members, file.name):
        yield from _unpack(InputFile(f"{file.name}/{member.filename}", partial(archive.open, member)), depth)


@contextmanager
def _open_decompressed(file: InputFile, decompress: Callable[[IO[bytes]], Any]) -> Iterator[IO[bytes]]:
    with file.open() as compressed, decompress(compressed) as stream:
        yield stream


def _is_data_file(path: PurePath) -> bool:
    has_data_suffix = re.search(rf"(?i)(?:{_DATA_SUFFIX}|^[^.]+|\.gz|\.zst|\.zip){_COMPRESSION_SUFFIXES}", path.name)
    return bool(has_data_suffix) and not any(re.match(_IGNORED_NAME_PATTERN, part) for part in path.parts)


def _require_files(files: list[Any], name: str) -> list[Any]:
    if not files:
        raise NeedstreamError(f"{name} contains no CSV, TSV, XLSX, JSON, JSON Lines or Parquet file.")
    return files


def detect_encoding(sample: bytes, encodings: tuple[str, ...]) -> str:
    import chardet

    detection = chardet.detect(sample, include_encodings=encodings, no_match_encoding="utf-8", compat_names=False)
    return detection["encoding"] or "utf-8"


def read_encoding_sample(file: InputFile) -> bytes:
    """Return the first non-ASCII line. In a longer sample, one corrupt byte would determine the encoding."""
    with file.open() as stream:
        lines = iter(partial(stream.readline, _BLOCK_SIZE), b"")
        if b"\0" in (first := next(lines, b"")):  # UTF-16; in later lines, a NUL byte is noise
            return first
        return next((line.replace(b"\0", b"") for line in chain([first], lines) if not line.isascii()), b"")


@contextmanager
def open_text(file: InputFile, encoding: str) -> Iterator[IO[str]]:
    """Open `file` as text. An undecodable byte becomes a surrogate, so that only its row is rejected."""
    with file.open() as stream:
        try:
            yield io.TextIOWrapper(stream, encoding, errors="surrogateescape", newline="")
        except UnicodeError as error:
            raise NeedstreamError(
                f"{file.name} is truncated, or is not {encoding} text. Set encoding (--encoding)."
            ) from error


def read_blocks(text: IO[str]) -> Iterator[str]:
    """Yield blocks of complete lines. A line over MAX_ROW_BYTES is truncated, but still exceeds that limit."""
    for block_index, block in enumerate(iter(partial(text.read, _BLOCK_SIZE), "")):
        end = rest = text.readline(MAX_ROW_BYTES + 1)
        while len(rest) > MAX_ROW_BYTES and not rest.endswith(("\n", "\r")):
            rest = text.readline(MAX_ROW_BYTES + 1)
        yield (block if block_index else block.lstrip("\ufeff")) + end


def read_lines(text: IO[str]) -> Iterator[str]:
    return chain.from_iterable(io.StringIO(block, newline="") for block in read_blocks(text))


def to_raw_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")
