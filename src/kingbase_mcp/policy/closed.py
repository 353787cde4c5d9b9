"""Makes a wrapper refuse whatever its interface has and it does not handle, so that no new method leaks."""

from abc import update_abstractmethods
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

from kingbase_mcp.errors import Refusal

C = TypeVar("C", bound=type)


def closed(wrapper: C) -> C:
    """`wrapper.unhandled` lists what was made to refuse, and a test keeps that list empty."""
    (interface,) = wrapper.__bases__
    members = {name: member for name, member in vars(interface).items() if not name.startswith("_")}
    unhandled = [name for name in members if name not in vars(wrapper) and _is_behaviour(members[name])]
    for name in unhandled:
        refuse = _refusing(name)
        setattr(wrapper, name, property(refuse) if isinstance(members[name], property) else refuse)
    wrapper.unhandled = unhandled  # type: ignore[attr-defined]
    update_abstractmethods(wrapper)
    return wrapper


def _is_behaviour(member: object) -> bool:
    return callable(member) or isinstance(member, property)


def _refusing(name: str) -> Callable[..., NoReturn]:
    def refuse(self: object, *_: Any, **__: Any) -> NoReturn:
        raise Refusal(getattr(self, "reason", f"This ({name}) is not available under a data policy."))

    return refuse
