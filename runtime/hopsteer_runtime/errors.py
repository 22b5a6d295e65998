"""Errors that a person can act on. The command prints them as one line, with no traceback."""


class HopsteerError(Exception):
    """The job could not be done."""

    exit_status = 1


class BadInputError(HopsteerError):
    """A flag, setting or file is wrong or unreadable."""

    exit_status = 2


class MissingExtraError(HopsteerError):
    def __init__(self, feature: str, extra: str) -> None:
        super().__init__(
            f"{feature} needs the {extra} extra: install Hopsteer's wheel or checkout with it,"
            f" as in pip install '.[{extra}]'"
        )
