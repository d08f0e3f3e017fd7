"""`fit`: next-event prediction with a path in weights and a path in context."""
