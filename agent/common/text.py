"""Users' text, made safe for where it goes."""

import hashlib


def printable(text: str) -> str:
    """The text on one line, with control characters spelt out so that a terminal does not obey them."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def digest(*parts: str) -> str:
    """A short name for any text: valid in a label, and it does not give a command line away."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]
