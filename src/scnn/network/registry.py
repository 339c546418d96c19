"""Rules that users give for their own layers."""

from collections.abc import Callable
from typing import Any

from scnn.errors import require_choice

RULES = ("moments", "projection")
NORMS = ("batch", "paper")

UserRule = Callable[..., Any]
user_rules: dict[tuple[Any, str], UserRule] = {}


def register_rule(layer: type | Callable[..., Any], rule: str | None = None) -> Callable[[UserRule], UserRule]:
    """Decorate `function(layer, form, ...) -> form` as the statistical version of a module class or a function.

    It serves both rules unless `rule` names one.
    """
    if rule is not None:
        require_choice("rule", rule, RULES)

    def register(function: UserRule) -> UserRule:
        for name in RULES if rule is None else (rule,):
            user_rules[layer, name] = function
        return function

    return register
