"""The order of compute and communication."""
