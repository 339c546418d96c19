"""The canonical form, its extraction from frames, and the two rules for non-linear layers."""
