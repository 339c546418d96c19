"""The error that a user can mend, and the commonest checks."""

import math


class UserError(ValueError):
    """Bad input. The message names the cause, and commands print it without a traceback."""


def first_line(error: BaseException) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0]


def require_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise UserError(f"{name} must be one of {', '.join(choices)}, not {value!r}")


def require_range(name: str, value: object, low: float, high: float = math.inf) -> None:
    if not (isinstance(value, int | float) and low <= value <= high and math.isfinite(value)):
        wanted = f"from {low} to {high}" if high < math.inf else "positive" if low else "0 or more"
        raise UserError(f"{name} must be {wanted}, not {value}")
