"""What a compiled plan sends, why, and at what cost: as text, data, a graph and a page."""
