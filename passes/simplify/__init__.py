"""Rewrites of a program of whole tensors."""
