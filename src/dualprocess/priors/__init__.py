"""`prior`: learning the distribution from which a frozen model's new tokens are drawn."""
