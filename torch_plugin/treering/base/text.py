"""Keeps users' text (paths, source lines, keys) from being taken for terminal commands."""


def printable(text: str, *, multiline: bool = False) -> str:
    """Spells out control and formatting characters, such as ESC and right-to-left overrides."""
    return "".join(
        character
        if character.isprintable() or (multiline and character == "\n")
        else character.encode("unicode_escape").decode("ascii")
        for character in text
    )
