"""Lazy tensors, and the tape that their operations are recorded on."""

from boxing.recording.dispatch import implements
from boxing.recording.tape import Tape, apply, apply_all, tape_of
from boxing.recording.tensor import Tensor

__all__ = ["Tape", "Tensor", "apply", "apply_all", "implements", "tape_of"]
