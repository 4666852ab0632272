"""Shards in this process, and the values that users give for them."""
