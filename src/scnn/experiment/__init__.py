"""From a config to a result: one run, or a sweep of them."""
