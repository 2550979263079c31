"""Generates mutants of the code that loom can see, and finds a model or a test that fails on each.

docs/concurrency.md describes the method.
"""
