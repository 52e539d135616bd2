"""The paragraphs in order, and their references."""

from collections.abc import Iterator

from analysis.comparison.comparison import Comparison
from analysis.report.text_table import markdown_text
from study.reporting.methods.data import Data, Splits
from study.reporting.methods.models import Models
from study.reporting.methods.references import Citations
from study.reporting.methods.selection import Selection
from study.reporting.methods.statistics import statistics
from study.storage.reader import RunReader

WRITTEN_ANEW = "<!-- `study report` wrote this file. Once you edit it, the next one goes beside it. -->"


def methods_text(reader: RunReader, comparison: Comparison) -> str:
    if not comparison.resampled.variants:
        return f"{WRITTEN_ANEW}\n# Methods\n\nNo variant has finished, so there is nothing to describe yet.\n"
    citations = Citations()
    parts = {
        "Data": Data(reader, comparison, citations).sentences(),
        "Splits": Splits(reader, comparison, citations).sentences(),
        "Models": Models(reader, comparison, citations).sentences(),
        "Search and selection": Selection(reader, comparison, citations).sentences(),
        "Statistics": statistics(comparison, citations),
        "Software": _software(reader),
    }
    paragraphs = [f"**{title}.** {markdown_text(' '.join(sentences))}" for title, sentences in parts.items()]
    references = ["## References", "\n".join(citations.lines())] if citations.lines() else []
    return "\n\n".join([f"{WRITTEN_ANEW}\n# Methods", *paragraphs, *references]) + "\n"


def _software(reader: RunReader) -> Iterator[str]:
    first, *later = (", ".join(map(" ".join, environment.items())) for environment in reader.manifest.environments)
    recipe, seed = reader.spec.recipe, reader.spec.protocol.seed
    yield f"The study ran with the training recipe {recipe} and the seed {seed}, on {first}."
    yield from (f"It was continued on {environment}." for environment in later)
