"""`--new-tokens unknown`, the usual practice: one trained row stands for every new symbol."""

from .treatment import OpenTreatment


class OneRow(OpenTreatment):
    """One row for all new symbols. Its chance is shared among those of the line."""
