"""`--new-tokens unknown`, the usual practice: one trained row stands for every new symbol."""

from .treatment import OpenTreatment


class OneRow(OpenTreatment):
    """It needs no spare rows. That row's chance is shared among the new symbols of the line."""
