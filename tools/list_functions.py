"""Print the page of functions from their own records: python tools/list_functions.py > docs/functions.md"""

from collections import defaultdict

from graphdl.graph import show
from graphdl.lang.elaborate.builtins import builtin_names
from graphdl.lang.tooling.reference import entry
from graphdl.ops import EXAMPLE_SHAPES

_OPENING = """# Functions

Any model can call these. The [language page](language.md) has the operators, and says how the calls of layers and
scalers are named. The examples use these tensors:

{tensors}.
"""


def page() -> str:
    groups: dict[str, str] = defaultdict(str)
    for group, signature, meaning, example in filter(None, map(entry, sorted(builtin_names()))):
        cells = (" ".join(cell.split()).replace("|", "\\|") for cell in (f"`{signature}`", meaning, f"`{example}`"))
        groups[group] += f"| {' | '.join(cells)} |\n"
    tables = [
        f"## {name}\n\n| Call | Gives | Example |\n|---|---|---|\n{rows}" for name, rows in sorted(groups.items())
    ]
    tensors = ", ".join(f"`{name}: {show(shape)}`" for name, shape in EXAMPLE_SHAPES.items())
    return "\n".join([_OPENING.format(tensors=tensors), *tables])


if __name__ == "__main__":
    print(page(), end="")
