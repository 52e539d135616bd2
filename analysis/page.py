"""The page: its data as JSON, and one HTML file that holds everything it needs."""

import json
import math
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np
from plotly.offline import get_plotlyjs

from analysis import curves, guarantees, searches, subgroups, summary, tables
from analysis.cases import Pictures, cases
from analysis.evidence import AXES, Entry, Evidence
from analysis.verdict import score_interval

if TYPE_CHECKING:
    from analysis.evaluation import Analysis

ASSETS = Path(__file__).parent / "assets"
SCRIPTS = ("elements.js", "plots.js", "overview.js", "uncertainty.js", "variant.js", "main.js")
MOST_TRIALS = 1000  # of one variant


def plain(value: Any, digits: int | None = None) -> Any:
    """For JSON. Arrays keep five figures, and what is not finite becomes null."""
    if isinstance(value, dict):
        return {str(key): plain(each, digits) for key, each in value.items()}
    if isinstance(value, np.ndarray):
        return plain(value.tolist(), 5)
    if isinstance(value, list | tuple):
        return [plain(each, digits) for each in value]
    if isinstance(value, float | np.floating):
        return None if not math.isfinite(value) else float(f"{value:.{digits}g}") if digits else float(value)
    return value.item() if isinstance(value, np.generic) else value


def _search(evidence: Evidence, entry: Entry) -> dict[str, Any]:
    sign, keys = evidence.metrics[evidence.objective].sign, ("number", "state", "value", "params", "reason")
    complete = [trial for trial in entry.trials if trial["state"] == "complete"]
    best = min(complete, key=lambda trial: sign * trial["value"], default=None)
    shown = [trial for trial in entry.trials if trial is best or trial["number"] >= len(entry.trials) - MOST_TRIALS]
    return {
        "trials": [{key: trial[key] for key in keys} for trial in shown],
        "dimensions": searches.dimensions(entry.trials),
        "importances": searches.importances(entry.trials, sign),
        "edges": searches.edge_warnings(entry.trials, sign),
    }


def _referral(evidence: Evidence, entry: Entry) -> dict[str, Any] | None:
    """The trade-off that `study export --fold` would face, but for its check of unfamiliar images."""
    fold, test = next(iter(entry.scored("test").items()))
    validation = entry.scored("validation").get(fold)
    if validation is None:
        return None
    rows = guarantees.halve(entry.folds[fold]["test"].cases.groups, evidence.seed)[0]
    tolerances: list[Any] = [None]
    if not evidence.classifies:
        misses = np.abs(validation.y - validation.prediction.mean).max(axis=1)
        tolerances = sorted({float(f"{each:.2g}") for each in np.quantile(misses, [0.7, 0.85, 0.95])})
    thresholds, lines = guarantees.candidate_thresholds(validation.sureness), []
    for tolerance in tolerances:
        found = guarantees.trade_off(thresholds, test.sureness[rows], guarantees.mistakes(test, tolerance)[rows], 0.95)
        used = found.accepted > 0
        seen = found.wrong[used] / found.accepted[used]
        referred = 1 - found.accepted[used] / found.rows
        lines.append({"tolerance": tolerance, "referred": referred, "bound": found.bounds[used], "seen": seen})
    return {"fold": fold, "rows": len(rows), "lines": lines}


def _variant(analysis: "Analysis", entry: Entry, scores: dict[str, Any], identified: bool) -> dict[str, Any]:
    evidence, verdict = analysis.evidence, analysis.verdict
    found = {
        "id": entry.id,
        "label": entry.label,
        "axes": entry.axes,
        "state": entry.state,
        "notes": entry.notes,
        "settings": dict(entry.settings),
        "scores": scores,
        "standing": verdict.standing_of(entry.id) or None,
        "difference": asdict(verdict.differences[entry.id]) if entry.id in verdict.differences else None,
        "histories": dict(entry.histories),
        "search": _search(evidence, entry),
    }
    if entry.id in analysis.resampled.entries:
        found["interval"] = asdict(score_interval(analysis.resampled, entry.id, evidence.objective))
    if entry.parts("test"):
        own = analysis.subgroups[analysis.subgroups["variant"] == entry.id]
        found |= {
            "curves": curves.curves(evidence, entry),
            "cases": cases(evidence, entry, identified),
            "subgroups": own.drop(columns="variant").to_dict("records"),
            "neglected": subgroups.neglected(own, entry),
            "referral": _referral(evidence, entry),
        }
    return found


def payload(analysis: "Analysis", pictures: Pictures | None = None) -> dict[str, Any]:
    """All that the page shows. No image, id or single case's target enters it without `pictures`."""
    evidence, table, test = analysis.evidence, analysis.summary, analysis.evidence.test_cases
    records = table.to_dict("records")
    variants = [_variant(analysis, *each, bool(pictures)) for each in zip(evidence.entries, records, strict=True)]
    rows = sorted({int(row) for variant in variants for row in variant.get("cases", {}).get("rows", ())})
    labels = tables.column_labels(evidence, table)
    grid = tables.grids(evidence, table, evidence.headline)
    crossed = max(table["transfer"].nunique(), table["pretraining"].nunique()) > 1
    return plain(
        {
            "name": evidence.name,
            "task": evidence.task,
            "names": list(evidence.names),
            "unit": "share of the side" if evidence.task == "box" else evidence.unit,
            "objective": evidence.objective,
            "headline": evidence.headline,
            "columns": [
                {
                    "key": key,
                    "label": label,
                    "places": tables.places_of(evidence, table, key),
                    "unit": evidence.unit_of(key) if key in evidence.metrics else "",
                    "sign": evidence.metrics[key].sign
                    if key in evidence.metrics
                    else -1
                    if "aup" in key or key == "auroc"
                    else 1,
                }
                for key, label in labels.items()
            ],
            "axes": {axis: list(dict.fromkeys(table[axis])) for axis in AXES if table[axis].nunique() > 1},
            "order": list(tables.ranked(evidence, table)["variant"]),
            "variants": variants,
            "baseline": {"label": evidence.baseline.label, "scores": summary.scores(evidence, evidence.baseline)}
            if evidence.baseline and test
            else None,
            "verdict": analysis.verdict.sentences,
            "winner": analysis.verdict.winner,
            "cautions": analysis.cautions,
            "spread": tables.spread_note(evidence, table),
            "varies": analysis.resampled.what_varies,
            "grids": {backbone: asdict(each) for backbone, each in grid.items() if crossed},
            "effects": asdict(tables.effects(evidence, analysis.effects, analysis.resampled.what_varies)),
            "notes": list(evidence.notes) if pictures else evidence.anonymous_notes,
            "provenance": dict(evidence.provenance),
            "pictures": {row: {"id": test.ids[row], "y": np.asarray(test.y)[row], "src": pictures(row)} for row in rows}
            if pictures and test
            else None,
        }
    )


def render(data: dict[str, Any], live: bool = False) -> str:
    """A live page asks its server for new data. Any other may not connect to anything."""
    template = jinja2.Template((ASSETS / "page.html").read_text("utf-8"), autoescape=True)
    return template.render(
        title=data["name"],
        live=live,
        style=(ASSETS / "page.css").read_text("utf-8"),
        plotly=get_plotlyjs(),
        script="\n".join((ASSETS / name).read_text("utf-8") for name in SCRIPTS),
        data=json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c"),
    )
