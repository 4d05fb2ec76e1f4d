"""Running users' code from a command, where its faults are bad input and not ours."""

import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

import numpy as np

from orchestrator.errors import BadInput
from pbrl import plugins


@contextmanager
def explained(where: str) -> Iterator[None]:
    """Turn whatever is raised inside into BadInput that names `where`, and the user's line.

    What their code prints must not reach `--json`. And an environment seeds the global generators,
    which in a notebook are the user's own, so those are put back.
    """
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with redirect_stdout(sys.stderr):
            yield
    except plugins.PartError as error:
        raise BadInput(str(error)) from None
    except plugins.Unusable as error:
        raise BadInput(f"{where}: {error}") from None
    except (Exception, SystemExit) as error:
        raise BadInput(f"{where}: {plugins.describe_error(error)}") from None
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
