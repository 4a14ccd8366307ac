"""Holds Ctrl-C and SIGTERM back until training is between two steps, where the run can be saved."""

import signal
import threading
from types import FrameType
from typing import Any, Self

from frcnn.runtime.distributed import ProcessGroup


class Interrupted(BaseException):
    """Asks for the run to be saved, and for `effect` to be raised then."""

    def __init__(self, effect: BaseException) -> None:
        self.effect = effect

    @classmethod
    def by_signal(cls, number: int) -> Self:
        return cls(KeyboardInterrupt() if number == signal.SIGINT else SystemExit(128 + number))


class SignalCatcher:
    def __init__(self, group: ProcessGroup) -> None:
        self.number = 0  # of the signal, once one has come
        self._group = group
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) != signal.SIG_IGN:
                    self._handlers[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def raise_if_caught(self) -> None:
        """In every process, if any has caught a signal."""
        (number,) = self._group.all_reduce_max(self.number)
        if number:
            raise Interrupted.by_signal(int(number))

    def _note(self, number: int, _: FrameType | None) -> None:
        if self.number and number == signal.SIGINT:  # pressed again: the user will not wait
            raise KeyboardInterrupt
        self.number = number
