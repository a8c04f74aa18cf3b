"""What an event does to the paths on which it happens."""

import jax.numpy as jnp
from jax import Array

from ..state import State
from ..traced_contract import Action
from ..traced_model import Model, over_paths


def occur(
    action: Action, model: Model, parameters: dict[str, Array], time: Array, is_due: Array, state: State
) -> State:
    """The state after the action, where it is due and its condition holds. All of its parts see the same state."""
    position = model.position(state.x, state.y, is_y_shared=True)
    holds = is_due
    if action.when is not None:
        holds &= over_paths(action.when, parameters, t=time, x=position, **state.memory) != 0
    return enact(action, parameters, state, position, time, holds)


def enact(
    action: Action, parameters: dict[str, Array], state: State, position: Array, time: Array, chance: Array
) -> State:
    """As `occur`, whatever the condition. The chance is true or false, or for an action that stops, a probability."""
    account = state.account
    assert account is not None
    arguments = {"t": time, "x": position, **account.memory}
    share = chance * account.survival
    # A part need not have a value where the event does not happen.
    happens = share > 0
    if action.pay is not None:
        paid = share * jnp.exp(state.log_discount) * over_paths(action.pay, parameters, **arguments)
        account = account._replace(cash=account.cash + jnp.where(happens, paid, 0))
    if action.stops:
        account = account._replace(survival=account.survival - share)
    changed = {
        name: jnp.where(happens, over_paths(program, parameters, **arguments), account.memory[name])
        for name, program in action.memory.items()
    }
    # A value that is NaN must show, also behind a payoff that only compares it.
    faults = sum(0 * changed[name] for name, program in action.memory.items() if program.may_make_nan)
    state = state._replace(account=account._replace(memory=account.memory | changed, cash=account.cash + faults))
    if action.x is None:
        return state
    moves = happens & action.moves[:, None]
    x = jnp.where(moves, over_paths(action.x, parameters, **arguments), state.x)
    # The NaN goes into the displacement, where every scheme looks for it.
    return state._replace(x=x, y=jnp.where(moves, 0 * x, state.y))
