"""`tune`: a search among methods of forgetting."""
