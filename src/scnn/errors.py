"""The error that a user can mend, and the commonest checks."""

import math
import re

# A password may hold spaces, so an address reaches to the line's last @. A Path turns its // into one slash.
ADDRESS = re.compile(r"\b([a-z][a-z\d+]+)://?((?:.*@)?\S*?)(?=[:,;'\")]*(?:\s|$))", re.IGNORECASE)
PUBLIC_HOST = re.compile(r"(?:[^/?#]*@)?((?:[\w.-]+|\[[\da-f:]+\])(?::\d+)?)(?:[/?#][^@]*)?", re.IGNORECASE)


def without_secrets(text: str) -> str:
    """Cut each address down to its host. Passwords and keys stand before the host, in the path and in the query.

    >>> without_secrets("rtsp://admin:p@ss@camera:554/live?key=secret: no answer")
    'rtsp://camera:554: no answer'
    >>> without_secrets("'rtsp://admin:pass/word@camera' is not key=value")
    "'rtsp://...' is not key=value"
    """

    def shortened(address: re.Match[str]) -> str:
        host = PUBLIC_HOST.fullmatch(address[2])
        return f"{address[1]}://{host[1] if host else '...'}"

    return ADDRESS.sub(shortened, text)


class UserError(ValueError):
    """Bad input. The message names the cause and never a password, and commands print it without a traceback."""

    def __init__(self, message: str) -> None:
        super().__init__(without_secrets(message))


class Incompatible(UserError):
    """Values that may each be right, and do not go together. A sweep leaves such a cell of its grid out."""


def first_line(error: BaseException) -> str:
    """Return the first line of an error's message, or its class's name if it has none."""
    return (str(error).strip() or type(error).__name__).splitlines()[0]


def require_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    """Refuse a value of the key `name` that is none of the choices."""
    if value not in choices:
        raise UserError(f"{name} must be one of {', '.join(choices)}, not {value!r}")


def require_range(name: str, value: object, low: float, high: float = math.inf) -> None:
    """Refuse a value of the key `name` that is no finite number within these bounds."""
    if not (isinstance(value, int | float) and low <= value <= high and math.isfinite(value)):
        at_least = "positive" if low else "0 or more"
        wanted = f"from {low} to {high}" if high < math.inf else at_least
        raise UserError(f"{name} must be {wanted}, not {value}")
