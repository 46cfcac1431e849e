"""The `volfilter` command."""

import os
import sys

from . import _native


def main() -> int:
    # A file must not take the number of a closed stream, or messages would be written into it.
    while (number := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(number)
    return _native.command(["volfilter", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
