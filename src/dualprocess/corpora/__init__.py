"""Readers for treebanks, text, tables and token counts. All of it is private."""
