"""What the calls on a `bx.Array` do: run at once in NumPy, or join the pending work."""
