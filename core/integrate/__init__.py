"""Ordinary differential equations, under SciPy's names."""

from plugrad.integrate.ivp import OdeResult, solve_ivp

__all__ = ["OdeResult", "solve_ivp"]
