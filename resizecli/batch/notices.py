"""News of a run as a whole."""


class Detail(str):
    """Said only under -v."""
