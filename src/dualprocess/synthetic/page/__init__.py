"""The report of `demo` and `train`."""
