"""Plain data that the passes make and the runtime reads."""
