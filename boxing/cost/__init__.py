"""The machine that a plan is made for, and the bytes and seconds that steps take on it."""
