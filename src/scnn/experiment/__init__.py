"""From a Hydra config to results: one run, its tracking, and sweeps of many."""
