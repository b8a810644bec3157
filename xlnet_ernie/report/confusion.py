"""A confusion matrix as an HTML table, so that the browser draws the labels in any script."""

from collections import Counter
from collections.abc import Sequence
from unicodedata import east_asian_width

from xlnet_ernie.report.page import Html, section, table, tag

MOST_LABELS = 20
PAIRS_LISTED = 10
_MOST_LEVEL_HEADINGS = 7  # more are set upright
_RIGHT, _WRONG, _EITHER = "37 99 201", "217 72 56", "86 97 112"

Cells = Sequence[tuple[str, str, int]]  # true, predicted, how often


def confusion_section(cells: Cells) -> Html:
    labels = sorted({label for *pair, _ in cells for label in pair}, key=_natural)
    errors = sorted((cell for cell in cells if cell[0] != cell[1]), key=lambda cell: -cell[2])
    text = "A row is a true label and a column a predicted one. A cell's shade is its share of the row."
    shown = labels
    if len(labels) > MOST_LABELS:
        involved: Counter[str] = Counter()
        for true, predicted, count in errors:
            involved.update({true: count, predicted: count})
        shown = sorted(sorted(labels, key=lambda label: -involved[label])[:MOST_LABELS], key=_natural)
        text += f" Of the {len(labels):,} labels, the {MOST_LABELS} in the most errors are shown."
    content = [tag("p", text), _matrix(cells, shown, others=len(labels) - len(shown))]
    if len(errors) > PAIRS_LISTED:
        rows = ([true, predicted, f"{count:,}"] for true, predicted, count in errors[:PAIRS_LISTED])
        listed = table(["True", "Predicted", "Times"], rows)
        content += [tag("h3", "Commonest confusions"), tag("div", listed, class_="prose narrow")]
    return section("Confusion matrix", *content)


def _natural(label: str) -> str:
    return label.zfill(20) if label.isdecimal() else label


def _script(label: str) -> str:
    """In a narrow column, Chinese is stacked a character to a line, and other text is turned on its side."""
    return "stacked" if all(east_asian_width(character) in "WF" for character in label) else "turned"


def _matrix(cells: Cells, labels: list[str], others: int) -> Html:
    """Labels that are not shown share a last row and column."""
    names = [*labels, *([f"{others:,} more"] if others else [])]
    place = {label: index for index, label in enumerate(labels)}
    counts, right = [[0] * len(names) for _ in names], [0] * len(names)
    for true, predicted, count in cells:
        row = place.get(true, -1)
        counts[row][place.get(predicted, -1)] += count
        right[row] += count if true == predicted else 0

    rows = []
    for index, (name, line) in enumerate(zip(names, counts, strict=True)):
        total = sum(line)
        diagonal = _RIGHT if index < len(labels) else _EITHER
        shaded = (
            _cell(count, total, diagonal if column == index else _WRONG) for column, count in enumerate(line)
        )
        recall = f"{right[index] / total:.0%}" if total else "–"
        rows.append(tag("tr", tag("th", name, scope="row"), *shaded, tag("td", recall)))
    headings = (tag("th", tag("span", name, class_=_script(name)), scope="col", title=name) for name in names)
    head = tag("tr", tag("th", "True ↓ Predicted →"), *headings, tag("th", "Recall", scope="col"))
    kind = "matrix upright" if len(names) > _MOST_LEVEL_HEADINGS else "matrix"
    return tag(
        "div", tag("table", tag("thead", head), tag("tbody", *rows), class_=kind), class_="scroll", tabindex=0
    )


def _cell(count: int, total: int, hue: str) -> Html:
    if not count:
        return tag("td")
    colour = f"rgb({hue} / {0.08 + 0.5 * count / total:.2f})"
    return tag("td", f"{count:,}", style=f"background: {colour}")
