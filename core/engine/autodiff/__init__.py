"""Reverse and forward mode. The tape is reverse mode at level 0."""
