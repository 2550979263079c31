"""Sequences of verbs."""
