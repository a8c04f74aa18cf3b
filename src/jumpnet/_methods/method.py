"""What `solve` needs of a method."""

from typing import Protocol


class Method(Protocol):
    pass
