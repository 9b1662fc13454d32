"""Tables in Markdown and LaTeX, in which users' text stays text. The header comes first."""

import re

_LATEX = {character: f"\\{character}" for character in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # After a row's \\, these would be read as its options.
    "[": "{[}",
    "*": "{*}",
    "−": "$-$",
    "ε": r"$\varepsilon$",
    "×": r"$\times$",
    "∞": r"$_\infty$",
}


def in_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", " ".join(text.split()))


def as_markdown(cells: list[list[str]], caption: str = "") -> str:
    table = [[in_markdown(cell) for cell in row] for row in cells]
    widths = [max(3, *map(len, column)) for column in zip(*table, strict=True)]
    table.insert(1, ["-" * width for width in widths])
    lines = [f"| {' | '.join(map(str.ljust, row, widths))} |" for row in table]
    return "\n".join([*lines, *["", in_markdown(caption)] * bool(caption), ""])


def as_latex(cells: list[list[str]], caption: str) -> str:
    """For a comparison, whose first and fifth columns are words."""

    def escape(text: str) -> str:
        return " ".join(text.split()).translate(str.maketrans(_LATEX))

    header, *rows = (" & ".join(map(escape, row)) + r" \\" for row in cells)
    return "\n".join(
        [
            r"% Needs \usepackage{booktabs}.",
            r"\begin{table*}",
            r"\centering\small",
            rf"\caption{{{escape(caption)}}}",
            rf"\begin{{tabular}}{{{'lrrrl'.ljust(len(cells[0]), 'r')}}}",
            *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
            r"\end{tabular}",
            r"\end{table*}",
            "",
        ]
    )
