"""The catalog, segments, deduplication, compaction, windows and series."""
