"""The items of TRIPOD+AI and CLAIM that a report's files answer, and where."""

from collections.abc import Collection

from analysis.comparison.comparison import Comparison
from analysis.report.text_table import TextTable
from study.reporting.methods.text import WRITTEN_ANEW
from study.storage.reader import RunReader

# The topic, its items in each guideline, and the parts of methods.md or the tables that answer it.
_ITEMS = (
    ("Preparation of the images and other predictors", "7, 12b", "9", ("Data",)),
    ("How the data were partitioned, and at which level", "12a", "19, 20", ("Splits", "cohort")),
    ("The models, how they were trained, and the search", "12c", "22, 24, 25", ("Models", "Search and selection")),
    ("How the final model was selected", "12c", "26", ("Search and selection",)),
    ("How the fits were combined, and the predictions made", "12g", "27", ("Statistics",)),
    ("Software and versions", "", "23", ("Software",)),
    ("Measures of performance, and their uncertainty", "12e", "28, 29", ("Statistics",)),
    ("Numbers of cases, and exclusions", "20a, 21", "35", ("cohort",)),
    (
        "Thresholds, and how they were set",
        "15",
        "",
        ("winner-operating-points", "winner-classes"),
    ),
    ("Performance with intervals", "23a", "32, 37", ("winner-scores", "intervals")),
    ("Performance in the subgroups that the spec names", "23a", "", ("winner-subgroups",)),
    ("Diagnostic performance", "", "38", ("winner-operating-points", "winner-classes")),
    ("Incorrect results, by class", "", "39", ("winner-confusion",)),
    ("Testing on external data", "23a", "33", ("winner-external",)),
    ("Robustness", "", "30", ("winner-corruptions",)),
)
_YOURS = (
    "the aim, the source of the data and its dates, eligibility, the reference standard and who set it, missing data "
    "before this study, the sample size's rationale, de-identification, how the images were acquired, the patients' "
    "characteristics, ethics, registration, funding, the availability of data and model, and the limitations"
)
_SOURCES = (
    "TRIPOD+AI: Collins GS et al., BMJ 2024;385:e078378. CLAIM, 2024 update: Tejani AS et al., Radiology: Artificial "
    "Intelligence 2024;6:e240300."
)


def checklist(reader: RunReader, comparison: Comparison, tables: Collection[str]) -> str:
    """`tables` names those that were written."""
    rows, open_items = [], []
    for topic, tripod, claim, sources in _ITEMS:
        places = [
            f"methods.md, {source}" for source in sources if source[0].isupper() and comparison.resampled.variants
        ]
        places = places + [f"tables/{source}.md" for source in sources if source in tables]
        if places:
            rows.append([topic, tripod, claim, "; ".join(places)])
        else:
            open_items.append(topic[0].lower() + topic[1:])
    table = TextTable(_SOURCES, ["Topic", "TRIPOD+AI", "CLAIM", "Where"], rows, left=4)
    parts = [
        f"{WRITTEN_ANEW}\n# Reporting checklist",
        "These files give the facts for the items below. Read each item in its guideline, as most ask for more.",
        *([] if reader.progress.complete else ["**The study is not complete.**"]),
        table.markdown().rstrip(),
        *([f"This run has nothing on: {'; '.join(open_items)}."] if open_items else []),
        f"The other items are yours to report. Among them are {_YOURS}.",
    ]
    return "\n\n".join(parts) + "\n"
