"""Methods that also work on the class, given a sandbox's id: `Sandbox.kill(sandbox_id)`."""

import functools
from collections.abc import Callable
from types import MethodType
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar, overload

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R", covariant=True)
S = TypeVar("S", covariant=True)


class _ClassForm(Protocol[P, R]):
    def __call__(self, sandbox_id: str, *args: P.args, **kwargs: P.kwargs) -> R: ...


class by_id(Generic[P, R]):
    def __init__(self, method: Callable[Concatenate[Any, P], R]) -> None:
        self.method = method
        self.__doc__ = method.__doc__

    @overload
    def __get__(self, instance: None, owner: type) -> _ClassForm[P, R]: ...

    @overload
    def __get__(self, instance: object, owner: type) -> Callable[P, R]: ...

    def __get__(self, instance: object, owner: Any) -> Any:
        if instance is not None:
            return MethodType(self.method, instance)

        @functools.wraps(self.method)
        def on_class(sandbox_id: Any, *args: P.args, **kwargs: P.kwargs) -> R:
            sandbox = sandbox_id if isinstance(sandbox_id, owner) else owner._named(sandbox_id)
            return self.method(sandbox, *args, **kwargs)

        return on_class


class dual(Generic[Q, S, P, R]):
    """One name for a class method and a method whose arguments differ, as `Volume.list` is."""

    def __init__(
        self,
        on_class: Callable[Concatenate[Any, Q], S],
        method: Callable[Concatenate[Any, P], R],
    ) -> None:
        self.on_class: Any = on_class
        self.method = method
        self.__doc__ = method.__doc__

    @overload
    def __get__(self, instance: None, owner: type) -> Callable[Q, S]: ...

    @overload
    def __get__(self, instance: object, owner: type) -> Callable[P, R]: ...

    def __get__(self, instance: object, owner: Any) -> Any:
        if instance is None:
            return self.on_class.__get__(None, owner)
        return MethodType(self.method, instance)
