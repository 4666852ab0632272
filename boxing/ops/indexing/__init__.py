"""Reading and writing by subscripts and index arrays."""
