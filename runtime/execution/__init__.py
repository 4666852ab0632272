"""Binding a rank's steps to memory, and running them."""
