"""What every page is made of: its parts, its style, and runs as a page needs them."""
