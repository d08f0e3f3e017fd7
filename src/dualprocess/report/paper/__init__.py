"""The report of `paper`."""
