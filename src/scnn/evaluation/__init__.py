"""Scoring and timing, shared by validation, train, evaluate and benchmark."""
