"""The parts of examples/llama.py."""
