"""Buffers, their lifetimes and their offsets."""
