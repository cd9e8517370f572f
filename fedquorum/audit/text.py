"""Text that others wrote, made safe for a terminal or a spreadsheet."""


def printable(text: str) -> str:
    """Spell out the characters with which text could move the cursor, or reorder a line."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def spreadsheet_text(text: str) -> str:
    """A CSV field that no spreadsheet takes for a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
