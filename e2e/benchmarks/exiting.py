"""How a benchmark ends."""

import sys
from collections.abc import Callable
from typing import NoReturn

from e2e.lab import LabError


def exit_with(main: Callable[[], int]) -> NoReturn:
    try:
        sys.exit(main())
    except (LabError, TimeoutError) as error:
        sys.exit(f"The benchmark failed. {error}")
    except KeyboardInterrupt:
        sys.exit(130)
