"""The one exception for mistakes that a user can fix."""

from collections.abc import Iterable
from difflib import get_close_matches


class FrcnnError(Exception):
    """Its message is one line that names the file or option, and the cause."""


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A suggestion to append to a message, or nothing when no choice is close."""
    close = get_close_matches(word, list(choices), n=1)
    return f" (did you mean {close[0]!r}?)" if close else ""


def first_line(error: BaseException) -> str:
    """A library's error, cut to fit in a one-line message."""
    text = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
    return text.strip().partition("\n")[0] or type(error).__name__
