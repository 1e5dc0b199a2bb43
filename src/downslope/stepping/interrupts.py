"""Keeps Ctrl-C from landing between two writes that belong together."""

import _signal as signal  # the same functions without the wrappers that make enums, which cost more than a small step
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

# Besides Ctrl-C, those with which timers and cluster schedulers ask a program to save itself and stop.
_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGALRM", "SIGUSR1") if hasattr(signal, name)]


def to_the_end(action: Callable[..., object], *arguments: Any) -> None:
    """Do something that is safe to repeat. If it is interrupted, finish it before passing the interrupt on."""
    try:
        action(*arguments)
    except BaseException:
        action(*arguments)
        raise


@contextmanager
def signals_held() -> Iterator[None]:
    """Have signals' handlers wait for the end of a block that cannot be repeated."""
    arrived: list[tuple[int, Any]] = []
    handlers: dict[int, Any] = {}
    try:
        if threading.current_thread() is threading.main_thread():  # no other runs handlers
            for number in _SIGNALS:
                if callable(handler := signal.getsignal(number)):
                    handlers[number] = handler
                    signal.signal(number, lambda *call: arrived.append(call))
        yield
    finally:
        to_the_end(_install, handlers)
        for caught, frame in arrived:
            handlers[caught](caught, frame)


def _install(handlers: dict[int, Any]) -> None:
    for number, handler in handlers.items():
        signal.signal(number, handler)
