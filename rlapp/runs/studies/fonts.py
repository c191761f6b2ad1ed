"""Finds installed fonts for the letters that matplotlib's own lacks."""

from contextlib import suppress

import matplotlib
from matplotlib import font_manager


def fonts_for(text: str) -> tuple[list[str], str]:
    """The families to draw `text` in, the usual ones first, and the letters that none has."""
    families = list(matplotlib.rcParams["font.family"])
    missing = _lacking(font_manager.findfont(font_manager.FontProperties()), text.replace("\n", ""))
    for font in sorted(font_manager.fontManager.ttflist, key=lambda font: font.name):
        # Last Resort has a box for every letter.
        if missing and font.style == "normal" and "lastresort" not in _squeezed(font.name):
            with suppress(OSError, RuntimeError):  # Removed since it was listed, or unreadable.
                if (rest := _lacking(font.fname, missing)) != missing:
                    families.append(font.name)
                    missing = rest
    return families, missing


def _lacking(path: str, letters: str) -> str:
    font = font_manager.get_font(path)
    known = font.get_charmap()
    return "".join(letter for letter in dict.fromkeys(letters) if ord(letter) not in known)


def _squeezed(name: str) -> str:
    return name.lower().replace(" ", "")
