"""Plain text for terminals."""

from collections.abc import Sequence


def table(rows: Sequence[Sequence[str]], text_columns: int) -> str:
    """Aligned columns. Those after the first `text_columns` hold numbers, and are set to the right."""
    from rich.cells import cell_len

    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def padded(position: int, cell: str) -> str:
        blanks = " " * (widths[position] - cell_len(cell))
        return cell + blanks if position < text_columns else blanks + cell

    return "\n".join("  ".join(padded(*each) for each in enumerate(row)).rstrip() for row in rows)
