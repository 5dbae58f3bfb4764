"""The `krn` command."""

import os
import signal
import sys


def main() -> None:
    # Python ignores these two, and a program inherits that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(os.path.join(os.path.dirname(__file__), "bin", "krn"), ["krn", *sys.argv[1:]])


if __name__ == "__main__":
    main()
