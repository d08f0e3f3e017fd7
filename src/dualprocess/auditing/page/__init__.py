"""The report of `dualprocess tokens`."""
