"""Sequences of connection manager commands, and what compares any two transcripts."""
