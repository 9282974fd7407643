"""Exports results as an HTML report, an Excel workbook, CSV or Parquet."""
