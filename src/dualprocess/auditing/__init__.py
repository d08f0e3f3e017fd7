"""Which tokens a model has learnt, and which it leans on. Its public call is in `studies`."""
