"""The search over every strategy of every op, priced in seconds."""
