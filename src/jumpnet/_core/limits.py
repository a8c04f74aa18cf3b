"""Stated limits. Each is far above real use, and input past it is refused before any large allocation."""

DIMENSION = 100_000
PARAMETERS = 100
JUMP_TERMS = 100
MEMORY = 100
EVENTS = 200
# Of all events together. Ten years of daily fixings are 3,653.
DATES = 100_000
ARRAY_SIZE = 25_000_000
EXPRESSION_LENGTH = 100_000
EXPRESSION_DEPTH = 200
# Expected jumps on one clock over the horizon. Only normal marks can be summed without visiting each jump.
JUMPS = 1_000_000
VISITED_JUMPS = 10_000
# Pieces of time within which every coefficient is smooth.
TIME_PIECES = 16_384
# Nonzero weights of a constructed network. Its plain form takes about 30 bytes for each while it is built.
WEIGHTS = 100_000_000
