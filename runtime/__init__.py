"""Binds a lowered plan to memory and to a transport, and runs it. It decides nothing about the plan."""
