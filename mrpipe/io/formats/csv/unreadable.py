"""The error for a CSV cell that does not convert."""


class Unreadable(ValueError):
    """Says what is wrong with a cell, and the fix, in words that follow the cell's text."""


def is_not(what: str) -> Unreadable:
    """The error for a cell that is not `what`, such as "a number"."""
    return Unreadable(
        f"is not {what}. If it means no value, add it to missing=. Otherwise correct it, or give "
        "the column a converter of your own."
    )
