"""Saving and loading."""

from plugrad.storage.checkpoint import load, save

__all__ = ["load", "save"]
