"""Checks of lowered steps."""
