"""The Markdown tables that the benchmarks print."""

_MISSED = ": **missed**"


def marked(cell: str, met: bool) -> str:
    return cell if met else cell + _MISSED


def judged(figure: float, *, at_least: float = 0, at_most: float = float("inf"), digits: int = 2) -> str:
    return marked(f"{figure:.{digits}f}", at_least <= figure <= at_most)


def publish(heads: list[str], rows: list[list[str]]) -> int:
    """Print the table. Returns the exit status: 1 if a cell is marked as missed."""
    for row in [heads, ["---"] * len(heads), *rows]:
        print(f"| {' | '.join(row)} |")
    return int(any(cell.endswith(_MISSED) for row in rows for cell in row))
