"""Runs consecutive sweeps over large arrays strip by strip, so that their data comes from memory once."""
