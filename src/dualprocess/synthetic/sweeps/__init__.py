"""Lists of lab runs, here or on a cluster: `demo` and `train`."""
