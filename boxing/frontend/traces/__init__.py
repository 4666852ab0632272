"""The pending work of lazy arrays, and how it becomes a few cached plans. Nothing here knows `bx.Array`."""
