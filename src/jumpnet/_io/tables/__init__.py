"""The user's tables, in CSV, .xlsx or Parquet: points, matrices and results. docs/files.md gives the rules."""
