"""Ops in which each result element needs only the same element of each operand."""
