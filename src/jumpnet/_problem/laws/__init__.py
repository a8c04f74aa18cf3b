"""Probability laws. A line here makes a law known to problem files, to stored files and to `jumpnet` itself."""

from .continuous import DoubleExponential as DoubleExponential
from .continuous import Exponential as Exponential
from .continuous import Uniform as Uniform
from .discrete import Constant as Constant
from .discrete import Discrete as Discrete
from .law import LAWS as LAWS
from .law import FarQuantiles as FarQuantiles
from .law import Law as Law
from .normal import LogNormal as LogNormal
from .normal import Normal as Normal
