import csv
import gzip
import io
import json
import lzma
import random
import sys
import zipfile
from datetime import datetime

import polars as pl
import pytest
import xlsxwriter

from needstream.core.errors import NeedstreamError
from needstream.posts import json_records
from needstream.posts.files import zstd
from needstream.posts.limits import BATCH_BYTES, BATCH_ROWS, MAX_ROW_BYTES
from needstream.posts.reading import read_posts

FRAME = pl.DataFrame(
    {
        "date": [datetime(2020, 1, 31, 9, 15), datetime(2020, 2, 1), datetime(2020, 2, 1)],
        "text": ['It\u2019s "café" quality; really,\nit is', "Great!", "Great!"],
        "product": [101, 102, 102],
        "rating": [4.5, None, None],
    }
)
CSV, LINES = FRAME.write_csv(), FRAME.write_ndjson()
RECORDS = json.loads(FRAME.write_json())


def write_to_bytes(write_content):
    write_content(buffer := io.BytesIO())
    return buffer.getvalue()


def build_zip(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def write_workbook_with_cover_sheet(buffer):
    with xlsxwriter.Workbook(buffer) as workbook:
        workbook.add_worksheet("Cover").write("A1", "Export")
        FRAME.write_excel(workbook, "Posts", position="B4")
        workbook.get_worksheet_by_name("Posts").write("A1", "Reviews, 2020")


TRUNCATION_SENSITIVE_FILES = {
    "a.csv.gz": gzip.compress(CSV.encode()),
    "a.zst": zstd.compress(LINES.encode(), options={zstd.CompressionParameter.window_log: 31}),
    "a.jsonl.xz": lzma.compress(LINES.encode()),
    "a.zip": build_zip(
        {"README.txt": "hi", "__MACOSX/._a.csv": "x", "in/a.parquet": write_to_bytes(FRAME.write_parquet)}
    ),
    "a.parquet": write_to_bytes(FRAME.write_parquet),
    "a.xlsx": write_to_bytes(write_workbook_with_cover_sheet),
    "a.json": FRAME.write_json(),
}
FILES = TRUNCATION_SENSITIVE_FILES | {
    "plain.csv": CSV,
    "tabs.tsv": FRAME.write_csv(separator="\t"),
    "european.csv": "sep=;\n" + FRAME.write_csv(separator=";", decimal_comma=True, datetime_format="%d.%m.%Y %H:%M"),
    "excel.csv": CSV.replace("\n", "\r\n").encode("cp1252"),
    "mac.csv": CSV.replace("é", "e\u0301"),
    "bom.csv": CSV.encode("utf-8-sig"),
    "unicode.txt": FRAME.write_csv(separator="\t").encode("utf-16"),
    "titled.csv": "Comments\nExported today,,\n\n" + CSV.replace("date,text", " Date ,TEXT") + ",,,\n\n",
    "lines.json": LINES,
    "powershell.json": json.dumps(RECORDS, indent=4, ensure_ascii=False).encode("utf-16"),
    "wrapped.json": json.dumps({"count": 3, "reviews": RECORDS, "includes": {"posts": [{}]}}, indent=1),
    "jq.json": "\n".join(json.dumps(record, indent=2) for record in RECORDS),
    "misnamed.xlsx": CSV,
}


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_same_posts(name, read_batch, write_file):
    batch = read_batch(write_file(FILES[name], name))
    assert batch.posts.to_dicts() == read_batch(FRAME).posts.to_dicts()
    assert batch.read == batch.posts["id"].n_unique() == 3


@pytest.mark.parametrize("name", TRUNCATION_SENSITIVE_FILES)
def test_truncated_file_raises(name, read_batch, write_file):
    with pytest.raises(NeedstreamError, match=f"{name} is truncated"):
        read_batch(write_file(TRUNCATION_SENSITIVE_FILES[name][:-12], name))


@pytest.mark.parametrize(("content", "name"), [(LINES[:-12], "a.jsonl"), ('date,text\n2020-01-01,"Gre', "a.csv")])
def test_text_file_truncated_inside_row_raises(content, name, read_batch, write_file):
    with pytest.raises(NeedstreamError, match=r"truncated.*line \d"):
        read_batch(write_file(content, name))


def test_directories_and_standard_input_are_read(read_batch, write_file, tmp_path, monkeypatch):
    for name in ("in/b/2.csv", "in/1.csv", "in/.hidden.csv", "in/notes.md", "in/~$1.csv"):
        write_file(CSV, name)
    assert [batch.read for batch in read_posts(tmp_path / "in")] == [6]
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(TRUNCATION_SENSITIVE_FILES["a.zip"])))
    assert read_batch("-").posts.equals(read_batch(FRAME).posts)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("when,words\n2020-01-01,Hi\n", "no text column. The headers are 'when', 'words'.*--column text=HEADER"),
        ('{"text": "Hi"}\n', "no date column"),
        ("date,text\nsoon,Hi\n", r"No row could be read\. .*line 2: its date cannot be read"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0", "is not CSV"),
        (build_zip({"photo.png": "x"}), "contains no CSV"),
        (
            gzip.compress(gzip.compress(gzip.compress(TRUNCATION_SENSITIVE_FILES["a.csv.gz"]))),
            "nests more than 3 archives",
        ),
    ],
    ids=range(7),
)
def test_file_without_posts_raises_with_cause(content, message, read_batch, write_file):
    with pytest.raises(NeedstreamError, match=message):
        read_batch(write_file(content))


def test_column_overrides_map_any_table(read_batch, write_file):
    path = write_file("when,words,id,category\n2020-01-01,Hi,7,Soap\n")
    columns = {"date": "When", "text": "words"}
    posts = read_batch(path, columns=columns | {"category": "", "sales": "Units"}, source="shop").posts
    assert posts.select("id", "source", "text", "category").rows() == [("7", "shop", "Hi", None)]
    with pytest.raises(NeedstreamError, match="no column 'Writer'"):
        read_batch(path, columns=columns | {"author": "Writer"})
    with pytest.raises(NeedstreamError, match="autor=id names no field"):
        read_batch(path, columns=columns | {"autor": "id"})


def test_invalid_row_is_rejected_with_location_and_bytes(read_batch, write_file):
    rows = [
        "date,text",
        "2020-01-01,a,b",
        '2020-01-01,"Wow" I said',
        '2020-01-01,"open',
        "2020-01-01,fine",
        "1989-12-31,x",
    ]
    batch = read_batch(write_file("\n".join([*rows, "2025-06-17,x", "2020-01-01," + "x" * 100_001, ""])))
    assert batch.posts["text"].to_list() == ['"Wow" I said', '"open', "fine"]
    assert [row.place[-6:] for row in batch.rejected] == ["line 2", "line 6", "line 7", "line 8"]
    assert [row.raw for row in batch.rejected[:2]] == [b"2020-01-01,a,b", b"1989-12-31,x"]


@pytest.mark.parametrize(("name", "valid_content"), [("a.csv", CSV), ("a.jsonl", LINES)], ids=["csv", "jsonl"])
def test_oversized_line_is_rejected(name, valid_content, read_batch, write_file):
    batch = read_batch(
        write_file(valid_content + "x" * (MAX_ROW_BYTES + 50) + "\n" + valid_content.splitlines()[-1], name)
    )
    assert (batch.posts.height, [row.cause for row in batch.rejected]) == (4, ["it is longer than 16 MB"])


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_encoding_is_detected_from_late_non_ascii_line(encoding, read_batch, write_file):
    content = "date,text\n" + "2020-01-01,plain words only here\n" * 6000 + "2020-01-01,it\u2019s good\n"
    assert read_batch(write_file(content.encode(encoding))).posts["text"][-1] == "it\u2019s good"


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("rows", [("a\0b", "caf\u00e9"), ("plain", "caf\u00e9 \0")])
def test_stray_nul_byte_does_not_change_encoding(encoding, rows, read_batch, write_file):
    content = "date,text\n" + "".join(f"2020-01-01,the {row}\n" for row in rows)
    assert read_batch(write_file(content.encode(encoding))).posts["text"][1].startswith("the caf\u00e9")


def test_text_counts_parse_thousands_separator(read_batch):
    assert read_batch(pl.DataFrame({"date": "2020-01-01", "text": "Hi", "likes": ["1.200"]})).posts["score"][0] == 1200


def test_ratings_and_counts_parse_spreadsheet_formats(read_batch, write_file):
    rows = ["4,125;1.200", "4.0 out of 5 stars;1\u00a0200", "4/5;[1200, 1300]", "n/a;many"]
    posts = read_batch(write_file("date;text;rating;likes\n" + "".join(f"2020-01-01;Hi;{row}\n" for row in rows))).posts
    assert posts.select("rating", "score").rows() == [(4.125, 1200), (4, 1200), (4, 1200), (None, None)]


def test_corrupt_byte_rejects_only_its_row(read_batch, write_file):
    valid_content = "2020-01-01,it\u2019s good\n".encode()
    batch = read_batch(write_file(b"date,text\n" + valid_content + b"2020-01-01,cut \xe2\x80\n" + valid_content))
    assert (batch.posts["text"].to_list(), len(batch.rejected)) == (["it\u2019s good"] * 2, 1)


def test_encoding_option_overrides_detection(read_batch, write_file):
    assert (
        read_batch(write_file("date,text\n2020-01-01,my café\n".encode("mac-roman")), encoding="mac-roman").posts[
            "text"
        ][0]
        == "my café"
    )


def test_batches_are_bounded_in_rows_and_bytes(write_file):
    frame = pl.DataFrame({"text": ["short"] * 6000 + ["long " * 10_000] * 400}).with_columns(date=pl.lit("2020-01-01"))
    for inputs in (frame, write_file(frame.write_csv()), write_file(frame.write_json(), "a.json")):
        batches = [batch.posts for batch in read_posts(inputs)]
        assert max(posts.height for posts in batches) == BATCH_ROWS
        assert max(posts["text"].str.len_bytes().sum() for posts in batches) < BATCH_BYTES * 1.01
        assert pl.concat(batches)["id"].n_unique() == frame.height


def test_undated_posts_use_row_numbers_as_ids(read_batch, write_file):
    lines = read_batch(write_file("Comment, please\n\nMuy bueno\nWill buy", "a.txt"), need_date=False).posts
    assert lines.select("id", "text").rows() == [("1", "Comment, please"), ("2", "Muy bueno"), ("3", "Will buy")]
    table = read_batch(write_file("Review\nGood, cheap\n[deleted]\nBad\n"), need_date=False).posts
    assert table.select("id", "text").rows() == [("1", "Good, cheap"), ("3", "Bad")]
    assert read_batch(write_file("id,date,text\n1.2E+18,1/2/20,Hi\n"), need_date=False).posts["id"].to_list() == [
        "1.2E+18"
    ]


@pytest.mark.parametrize("seed", range(8))
def test_random_text_round_trips_through_text_formats(seed, read_batch, write_file, monkeypatch):
    monkeypatch.setattr(json_records, "_BLOCK_SIZE", 97)
    rng = random.Random(seed)
    texts = [
        "the " + "".join(rng.choices('ab ,;|\t\n"\\{}[]:\u2019\U0001f60d', k=rng.randint(0, 20))) + "."
        for _ in range(60)
    ]
    table = io.StringIO()
    csv.writer(table, delimiter=",;\t|"[seed % 4]).writerows(
        [("text", "date"), *((text, "2020-01-01") for text in texts)]
    )
    records = [{"text": text, "date": "2020-01-01"} for text in texts]
    contents = [
        table.getvalue().encode(rng.choice(["utf-8", "utf-16"])),
        records,
        json.dumps(records, indent=seed % 2 or None),
    ]
    for content in contents:
        assert read_batch(write_file(content, "data")).posts["text"].to_list() == texts


@pytest.mark.parametrize("name", FILES)
def test_corrupt_file_is_read_or_raises_needstream_error(name, read_batch, write_file):
    rng, content = random.Random(name), FILES[name]
    for _ in range(6):
        corrupted = bytearray(content if isinstance(content, bytes) else content.encode())
        for _ in range(rng.randint(1, 4)):
            corrupted[rng.randrange(len(corrupted))] = rng.choice(b'"\n\\{[,\0\xff')
        try:
            assert read_batch(write_file(bytes(corrupted), name)).posts["text"].null_count() == 0
        except NeedstreamError as error:
            assert name in str(error)
