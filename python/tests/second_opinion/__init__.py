"""Writes random SQL, runs it here and on DuckDB, and shrinks each difference to a small case."""
