"""What people type out of habit from other tools, and what to tell them. It is imported only after a mistake."""

import os
import shlex
from collections.abc import Collection, Sequence

# {} stands for the word that follows the flag.
_ADVICE = {
    "width w": "For a width, pass -s {}x.",
    "height": "For a height, pass -s x{}.",
    "resize thumbnail geometry scale max-size max resample": "For a size, pass -s {}.",
    "strip no-metadata": "To leave out all metadata, pass --metadata none. A location is left out by default.",
    "force f yes y": "To rewrite existing outputs, pass --overwrite.",
    "recursive r R": "Folders are always searched to any depth. To leave some out, pass --exclude.",
    "outdir out-dir output-dir out dest path": "For where results go, pass -o {}.",
    "auto-orient auto-rotate": "Pictures are always turned upright, unless --no-orient is passed.",
    "unsharp": "To sharpen, pass --sharpen AMOUNT[,SIGMA], as in --sharpen 0.5.",
    "fuzz": "For how closely --trim matches a border, pass --trim-tolerance {}.",
    "extent pad": "To pad to a size, pass -s {} --fit contain.",
    "smartcrop": "To crop by content, pass --fit cover --gravity auto.",
    "grayscale greyscale gray grey": "For grey results, pass --color gray.",
    "colour": "Did you mean --color?",
}


def about_flags(words: Sequence[str], known: Collection[str]) -> str | None:
    """Advice on the first flag that belongs to another tool, or that has one dash for two."""
    for word, following in zip(words, [*words[1:], ""], strict=True):
        flag, _, value = word.partition("=")
        if flag.startswith("-") and flag not in known:
            advice = next((text for names, text in _ADVICE.items() if flag.lstrip("-") in names.split()), None)
            value = value or ("" if following.startswith("-") else following) or "N"
            if advice or f"-{flag}" in known:
                return f"There is no {flag}. {(advice or f'Did you mean -{flag}?').format(value.removesuffix('px'))}"
    return None


def about_command(words: Sequence[str]) -> str | None:
    """Advice for a command line that goes straight to its sources or its flags."""
    if not (os.path.lexists(words[0]) or {"-s", "--size", "-o", "--output"} & {*words[:1]} or set("./") & {*words[0]}):
        return None
    command = "crop" if {"--box", "--boxes", "--corners"} & {*words} else "resize"
    return f"A command must come first. Did you mean: resizecli {command} {shlex.join(words)}"
