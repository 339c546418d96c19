"""From overrides to one resolved config: compose, resolve, check."""
