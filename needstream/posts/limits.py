"""Batch sizes and input size limits. This module imports nothing, because the CLI loads it at start-up."""

BATCH_ROWS = 5_000
BATCH_BYTES = 8 << 20

MAX_POST_CHARACTERS = 100_000  # title and text; Reddit allows 40,000
MAX_FIELD_BYTES = 4_000  # any other field
MAX_ROW_BYTES = 16 << 20  # a line, a row or a message
MAX_JSON_DEPTH = 100
MAX_ARCHIVE_DEPTH = 3
MAX_WORKBOOK_BYTES = 2 << 30  # uncompressed, since a sheet is loaded into memory
MAX_HEADER_ROW = 100  # the last row that is searched for the header
