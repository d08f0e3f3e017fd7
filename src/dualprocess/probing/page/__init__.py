"""The report of `probe`."""
