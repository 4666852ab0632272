"""Passes: pure functions from a valid program to a valid program."""
