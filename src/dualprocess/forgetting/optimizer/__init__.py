"""What a reset does to the optimizer: its state, and the table's own rate."""
