"""One way to call every coefficient, whether the user gave numbers or a function with a signature of their own."""

import inspect
from collections.abc import Callable, Collection, Sequence
from inspect import Parameter
from typing import TypeAlias

from numpy.typing import ArrayLike

from .._core.arrays import EitherArray
from .._core.errors import InputError
from .given_numbers import as_array, as_finite
from .identifiers import RESERVED

# A number, an array, or a JAX function of one point and of the parameters that it names.
Coefficient: TypeAlias = ArrayLike | Callable[..., object]


def keyword_function(
    value: Coefficient, positional: Sequence[str], parameters: Collection[str]
) -> Callable[..., EitherArray]:
    """The coefficient as a function of keywords, which ignores those that it does not need.

    `positional` are the arguments that such a coefficient takes, in order, such as t and x for a drift.
    """
    if not callable(value):
        constant = as_finite(value)
        return lambda **_: constant
    signature = _signature(value, positional)
    named = _named_parameters(signature, parameters)
    leading = _leading_arguments(signature, positional, named)
    keyword_only = [entry.name for entry in signature if entry.kind is Parameter.KEYWORD_ONLY]
    keywords = [*named, *(name for name in keyword_only if name in positional)]

    def call(**values: object) -> EitherArray:
        try:
            result = value(*(values[name] for name in leading), **{name: values[name] for name in keywords})
            return as_array(result)
        except InputError:
            raise
        except Exception as error:
            message = f"the function failed under JAX tracing ({error})"
            raise InputError(message.split("\n")[0]) from error

    return call


def _signature(function: Callable[..., object], positional: Sequence[str]) -> list[Parameter]:
    """A function that has no signature to read is taken to have the standard one."""
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return [Parameter(name, Parameter.POSITIONAL_ONLY) for name in positional]


def _named_parameters(signature: list[Parameter], parameters: Collection[str]) -> list[str]:
    """Those of the problem's parameters that the function takes."""
    if any(entry.kind is Parameter.VAR_KEYWORD for entry in signature):
        return list(parameters)
    own_names = {entry.name for entry in signature}
    return [name for name in parameters if name in own_names]


def _leading_arguments(signature: list[Parameter], positional: Sequence[str], named: list[str]) -> Sequence[str]:
    """Those of `positional` that the function takes by position. A signature that does not fit is refused."""

    def is_filled_by_position(entry: Parameter) -> bool:
        # A default marks an argument as the user's own, unless it bears the name of one that the function is given.
        is_users_own = entry.default is not Parameter.empty and entry.name not in positional
        is_positional = entry.kind in (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
        return is_positional and not is_users_own and entry.name not in named

    if any(entry.kind is Parameter.VAR_POSITIONAL for entry in signature):
        return positional
    own_names = [entry.name for entry in signature if is_filled_by_position(entry)]
    is_swapped = any(own in RESERVED and own != name for own, name in zip(own_names, positional, strict=False))
    # A function may leave out u, or everything but the parameters.
    allowed_counts = (len(positional), len(set(positional) - {"u"}), 0)
    if is_swapped or len(own_names) not in allowed_counts:
        wanted = ", ".join(positional) if positional else "only parameters"
        raise InputError(
            f"must take ({wanted}) and any declared parameters or memory by name, not ({', '.join(own_names)})"
        )
    return positional[: len(own_names)]
