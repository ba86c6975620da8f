"""--include and --exclude."""

import re
from collections.abc import Sequence
from fnmatch import translate


class Globs:
    """Globs that match a path's last components, in any letter case. They are false if there are none."""

    def __init__(self, globs: Sequence[str]) -> None:
        tails = [translate("*/" + glob.removeprefix("./").removeprefix("**/").strip("/")) for glob in globs]
        self._pattern = re.compile("|".join(tails), re.IGNORECASE) if globs else None

    def __bool__(self) -> bool:
        return self._pattern is not None

    def match(self, path: str) -> bool:
        return self._pattern is not None and self._pattern.match("/" + path) is not None
