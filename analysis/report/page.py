"""The page: its data as JSON, and one HTML file that holds everything it needs."""

import json
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from plotly.offline import get_plotlyjs

from analysis.comparison.budget import half_budget_sentence
from analysis.comparison.comparison import Comparison
from analysis.comparison.effects import matched_pairs
from analysis.comparison.subgroups import is_neglected, neglect_notes
from analysis.comparison.summary import mean_scores, shown_columns
from analysis.experiment import BLEND, Experiment, VariantResult
from analysis.metrics import guarantees
from analysis.records import Trial, best_trial, state_in_words
from analysis.report import charts, method_tables, overview, paper_tables, searches, shift, tables
from analysis.report.cases import Pictures, single_cases
from analysis.report.text_table import TextTable
from analysis.tasks.base import Task
from analysis.tasks.display import Plot
from analysis.tasks.part import Columns

ASSETS = Path(__file__).parent / "assets"
SCRIPTS = (
    "elements",
    "tables",
    "plots",
    "overview",
    "scores",
    "uncertainty",
    "cases",
    "case",
    "search",
    "variant",
    "paper",
    "shift",
    "budget",
    "main",
)
MOST_TRIALS = 1000  # of one search
TRIAL_FIELDS = {"number", "state", "value", "seconds", "params", "reason"}


def plain(value: Any, digits: int | None = None) -> Any:
    """For JSON. Arrays keep six figures, and what is not finite becomes null."""
    if isinstance(value, dict):
        return {str(key): plain(entry, digits) for key, entry in value.items()}
    if isinstance(value, np.ndarray):
        return plain(value.tolist(), 6)
    if isinstance(value, list | tuple):
        return [plain(entry, digits) for entry in value]
    if isinstance(value, float | np.floating):
        if not math.isfinite(value):
            return None
        return float(f"{value:.{digits}g}") if digits else float(value)
    return value.item() if isinstance(value, np.generic) else value


def _search(experiment: Experiment, fold: int, trials: Sequence[Trial]) -> Columns:
    best = best_trial(trials, experiment.sign)
    shown = [trial for trial in trials if trial is best or trial.number >= len(trials) - MOST_TRIALS]
    return {
        "fold": fold,
        "best": best and best.model_dump(include={"number", "settings"}),
        "trials": [trial.model_dump(include=TRIAL_FIELDS) for trial in shown],
        "left_out": len(trials) - len(shown),
        "dimensions": searches.dimensions(trials),
        "importances": searches.importances(trials, experiment.sign),
        "fewest_for_importances": searches.FEWEST_FOR_IMPORTANCES,
        "edges": searches.edge_warnings(trials, experiment.sign),
    }


def _notes(experiment: Experiment, warnings: bool, with_details: bool) -> list[str]:
    """The warnings, or else the notes that only say how the data was read."""
    return [str(note) if with_details else f"{note.text}." for note in experiment.notes if note.is_warning == warnings]


def _curves(task: Task, result: VariantResult) -> Columns:
    """Each is a mean over folds."""
    folds = result.test_fits()
    risks = np.array([task.display.risk_curve(scored) for scored in folds])
    return task.display.calibration_curves(list(result.scored("test").values())) | {
        "risk": risks.mean(axis=0),
        "risk_sd": risks.std(axis=0, ddof=1) if len(folds) > 1 else None,
        "oracle": np.mean([task.display.risk_curve(scored, oracle=True) for scored in folds], axis=0),
    }


def _plots(task: Task, result: VariantResult) -> list[Plot]:
    plots = task.display.plots(list(result.scored("test").values()))
    whose = f"{result.label}{', as a mean over its fits' if len(result.scored('test')) > 1 else ''}."
    return [replace(plot, texts=replace(plot.texts, note=f"{whose} {plot.texts.note}".rstrip())) for plot in plots]


def _referral(experiment: Experiment, result: VariantResult) -> Columns | None:
    """The trade-off that `study export --fold` would face, but for its check of unfamiliar images."""
    task, (fold, test) = experiment.task, next(iter(result.scored("test").items()))
    validation = result.scored("validation").get(fold)
    if validation is None or task.guarantees_type is None:
        return None
    rows = guarantees.one_row_a_group(result.test_cases().groups, experiment.seed)
    lines = []
    for tolerance in task.guarantees.usual_tolerances(validation):
        seen_before = [(task.guarantees.mistakes(validation, tolerance), validation.confidence)]
        thresholds = guarantees.threshold_sequence(validation.confidence, seen_before, len(rows), 0.95)
        trade_off = guarantees.trade_off(
            thresholds, test.confidence[rows], task.guarantees.mistakes(test, tolerance)[rows], 0.95
        )
        used = trade_off.accepted > 0
        seen, referred = trade_off.wrong[used] / trade_off.accepted[used], 1 - trade_off.accepted[used] / trade_off.rows
        lines.append(
            {
                "name": task.guarantees.mistake_name(tolerance),
                "referred": referred,
                "bound": trade_off.bounds[used],
                "seen": seen,
            }
        )
    return {"fold": fold, "rows": len(rows), "lines": lines}


def _filters(experiment: Experiment, result: VariantResult) -> dict[str, str]:
    """Freely named variants are switched off one by one."""
    return result.axes if all(own.axes or own.id == BLEND for own in experiment.variants) else {"variant": result.label}


def _axes(experiment: Experiment) -> dict[str, list[str]]:
    """The values of each axis in which variants differ."""
    every = [own for result in experiment.variants if (own := _filters(experiment, result))]  # the blend has none
    values = {axis: [filters.get(axis, "") for filters in every] for own in every for axis in own}
    if len(set(values.get("layers", ())) - {"none"}) < 2:  # then it only says whether there is an ensemble
        values.pop("layers", None)
    return {axis: list(filter(None, dict.fromkeys(levels))) for axis, levels in values.items() if len(set(levels)) > 1}


def _grids(comparison: Comparison) -> Columns:
    """With the id of each cell's variant, so that the filters apply."""
    if comparison.summary.groupby("backbone")[["transfer", "pretraining"]].nunique().max(axis=None) < 2:
        return {}
    layouts, grids = tables.grid_layouts(comparison), tables.grids(comparison, comparison.experiment.headline)
    return {backbone: asdict(grid) | {"ids": layouts[backbone].rows} for backbone, grid in grids.items()}


def _effects(comparison: Comparison) -> Columns:
    """With the pairs behind each row, so that the filters apply."""
    pairs = matched_pairs(comparison.resampled)
    behind = [
        {"metric": row.metric, "pairs": pairs[row.axis, row.value, row.against]}
        for row in comparison.effects.itertuples()
    ]
    return asdict(tables.effects(comparison)) | {"behind": behind}


def _variant(comparison: Comparison, result: VariantResult, scores: Columns, pictures: Pictures | None) -> Columns:
    experiment, verdict = comparison.experiment, comparison.verdict
    at_rest = experiment.status and experiment.status.state != "running"
    trials_by_fold = {0: result.trials, **result.later_searches}
    described = {name: getattr(result, name) for name in ("id", "label", "crossed")} | {
        "axes": _filters(experiment, result),
        "notes": comparison.notes_of(result),
        "state": state_in_words(result.state, at_rest=bool(at_rest)),
        "scores": scores,
        "standing": verdict.standing_of(result.id) or None,
        "difference": asdict(verdict.differences[result.id]) if result.id in verdict.differences else None,
        "histories": {fold: history.model_dump() for fold, history in result.histories.items()},
        "searches": [_search(experiment, fold, own) for fold, own in sorted(trials_by_fold.items())],
        "pictures": pictures.setup_of(result) if pictures else "",
        "published": result.label,
    }
    if result.id in comparison.resampled.variants:
        described["interval"] = asdict(comparison.resampled.own(result.id, experiment.objective))
        described["tables"] = [
            {"title": paper_tables.TABLES[name][0], **asdict(table)}
            for name, table in paper_tables.of_variant(comparison, result).items()
        ]
        final = comparison.final()
        plotted = final.result if final and result is comparison.winner else result
        described["published"] = plotted.label
        described["plots"] = list(map(asdict, _plots(experiment.task, plotted)))
    if result.parts("test"):
        own = comparison.subgroups[comparison.subgroups["variant"] == result.id]
        described |= {
            "curves": _curves(experiment.task, result),
            "cases": single_cases(experiment.task, result, identified=bool(pictures)),
            "subgroups": own.assign(neglected=is_neglected(own)).drop(columns="variant").to_dict("records"),
            "neglected": neglect_notes(own, result),
            "referral": _referral(experiment, result),
        }
    return described


def _row(experiment: Experiment, result: VariantResult) -> Columns:
    """Of the table of results, that is no variant's."""
    return {"label": result.label, "scores": mean_scores(experiment, result)}


def _as_dict(table: TextTable | None) -> Columns | None:
    return asdict(table) if table else None


def _addresses(pictures: Pictures, variants: Sequence[Columns]) -> dict[str, dict[int, str]]:
    """By setup and test row. A file holds only the images of the plotted cases."""
    rows: dict[str, set[int]] = defaultdict(set)
    for variant in variants:
        if "cases" in variant:
            cases = variant["cases"]
            rows[variant["pictures"]].update(range(len(cases["x"])) if pictures.live else cases["plotted"].tolist())
    return {setup: {row: pictures.image(row, setup) for row in sorted(own)} for setup, own in rows.items()}


def payload(comparison: Comparison, pictures: Pictures | None = None) -> Columns:
    """All that the page shows. No image, id or single case's target enters it without `pictures`."""
    experiment, summary = comparison.experiment, comparison.summary
    task, test, final = experiment.task, experiment.test_cases, comparison.final()
    pairs = zip(experiment.variants, summary.to_dict("records"), strict=True)
    variants = [_variant(comparison, result, scores, pictures) for result, scores in pairs]
    places = tables.decimal_places(comparison)
    columns = [
        {
            "key": key,
            "label": column.label,
            "sign": column.sign,
            "places": places[key],
            "unit": task.unit_of(column),
        }
        for key, column in shown_columns(experiment, summary).items()
    ]
    data = {
        "name": experiment.name,
        "texts": asdict(task.display.page_texts),
        "objective": experiment.objective,
        "headline": experiment.headline,
        "columns": columns,
        "identity": experiment.identity,
        "status": experiment.status and experiment.status.model_dump(),
        "answers": list(map(asdict, overview.answers(comparison))),
        "terms": overview.terms(task, is_run=bool(experiment.status)),
        "validated": bool(summary["validation"].notna().any()),
        "winner": comparison.verdict.winner,
        "learned_nothing": comparison.winner_learned_nothing,
        "axes": _axes(experiment),
        "shift": shift.payload(comparison),
        "order": list(tables.ranked(comparison)["variant"]),
        "variants": variants,
        "final": _row(experiment, final.result) if final and not final.is_winner else None,
        "baselines": [_row(experiment, baseline) for baseline in experiment.baselines],
        "verdict": comparison.verdict.sentences,
        "elsewhere": comparison.shift.sentences,
        "spread": tables.spread_note(comparison),
        "final_note": tables.final_note(comparison),
        "varies": comparison.resampled.what_varies,
        "grids": _grids(comparison),
        "cohort": asdict(paper_tables.cohort(comparison)) if test else None,
        "effects": _effects(comparison),
        "reference": _as_dict(method_tables.against_reference(comparison)),
        "pairs": _as_dict(method_tables.all_pairs(comparison)),
        "budget": list(map(asdict, charts.budget(comparison))),
        "half_budget": half_budget_sentence(comparison.resampled),
        "learning_curves": list(map(asdict, charts.learning_curves(comparison))),
        "colours": charts.COLOURS,
        "notes": [*comparison.shift.warnings, *_notes(experiment, True, bool(pictures))],
        "readings": _notes(experiment, False, bool(pictures)),
        "provenance": experiment.provenance,
        "ids": test.ids if pictures and test else None,
        "pictures": _addresses(pictures, variants) if pictures and test else None,
    }
    return plain(data)


def render(data: Columns, live: bool = False) -> str:
    """A live page asks its server for new data. Any other may not connect to anything."""
    template = jinja2.Template((ASSETS / "page.html").read_text("utf-8"), autoescape=True)
    return template.render(
        title=data["name"],
        live=live,
        style=(ASSETS / "page.css").read_text("utf-8"),
        plotly=get_plotlyjs(),
        script="\n".join((ASSETS / f"{name}.js").read_text("utf-8") for name in SCRIPTS),
        data=json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c"),
    )
