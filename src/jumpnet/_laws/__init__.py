"""Probability laws. Importing one of them registers all, so that files can name any."""

from .base import LAWS, Law, Tails
from .continuous import DoubleExponential, Exponential, Uniform
from .discrete import Constant, Discrete
from .gaussian import LogNormal, Normal

__all__ = [
    "LAWS",
    "Constant",
    "Discrete",
    "DoubleExponential",
    "Exponential",
    "Law",
    "LogNormal",
    "Normal",
    "Tails",
    "Uniform",
]
