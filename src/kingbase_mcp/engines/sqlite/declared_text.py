"""Apart from the engine, so that a configuration file does not import SQLite."""


class DeclaredText(str):
    """A parameter that the operator declared as text, so that its digits are not in doubt."""

    __slots__ = ()
