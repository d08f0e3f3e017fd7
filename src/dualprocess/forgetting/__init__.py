"""The method: resetting token embeddings. It imports torch alone; its names are `dualprocess`'s.

`core.py` has the idea, and `reset.py` runs it with guards around it. `tables/` finds all that a
token id indexes by tracing a few ids through a weightless copy of the model, not by names.
`optimizer/` clears those rows' state and follows copies of the weights.
"""
