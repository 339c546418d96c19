"""The error that a user can mend."""


class UserError(ValueError):
    """Bad input. The message names the cause, and commands print it without a traceback."""


def first_line(error: BaseException) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0]
