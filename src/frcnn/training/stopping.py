"""Turns Ctrl-C and SIGTERM into a request, which training meets between two steps."""

import signal
import threading
from types import FrameType
from typing import Any, Self


class Stopped(BaseException):
    def __init__(self, number: int) -> None:
        self.usual_effect = KeyboardInterrupt() if number == signal.SIGINT else SystemExit(128 + number)


class StopRequest:
    def __init__(self) -> None:
        self.number = 0  # of the signal, once one has come
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            heeded = (n for n in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(n) != signal.SIG_IGN)
            self._handlers = {number: signal.signal(number, self._note) for number in heeded}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _note(self, number: int, _: FrameType | None) -> None:
        if self.number and number == signal.SIGINT:  # pressed again: the user will not wait
            raise KeyboardInterrupt
        self.number = number
