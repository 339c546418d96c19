"""Scoring and timing, shared by train, evaluate and benchmark."""
