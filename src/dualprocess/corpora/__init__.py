"""Readers for treebanks, text, tables and token counts. All of it is private.

We cut a CSV file into numbered rows and check their quotes, and pyarrow parses every cell. DuckDB
sorts events.
"""
