"""Python runs this at start-up in each process that `emulator.share()` has put this folder on the path of."""

from tests import emulator

emulator.install_shared()
