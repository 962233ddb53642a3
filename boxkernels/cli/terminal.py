"""Keep users' text from steering a terminal."""


def printable(text: str) -> str:
    """With escape codes and other control characters spelled out."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)
