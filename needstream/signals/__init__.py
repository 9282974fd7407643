"""Signal families: the features that are extracted from each post at ingest."""
