"""What surrounds every call of another library's converter."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from io import StringIO

from frcnn.errors import FrcnnError, first_line


@contextmanager
def converting(to: str) -> Iterator[None]:
    """Silences the converters' advice to their own users, and turns their errors into one line."""
    disabled = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(StringIO()):
            yield
    except FrcnnError, OSError, MemoryError:
        raise
    except Exception as error:  # each converter raises its own, such as for a backbone's unusual operator
        raise FrcnnError(f"the model cannot be converted to {to}: {first_line(error)}") from error
    finally:
        logging.disable(disabled)
