"""Arrays in files: `bx.load` and `bx.save`."""
