"""Passes that make static indexing cost only the elements that it touches."""
