"""Loops and branches as ops whose parameters are graphs."""
