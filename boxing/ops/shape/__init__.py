"""Ops that slice, join, reshape and transpose."""
