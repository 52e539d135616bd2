"""The guides' examples, run as they are written."""

import re
import shlex

import pytest
import yaml

import study
from analysis.comparison.verdict import detectable_difference
from analysis.metrics.guarantees import lowest_coverage, upper_bound
from analysis.tasks import TASKS
from search_spaces import schema
from search_spaces.augmentation import Augment
from search_spaces.grid import enumerate_variants
from search_spaces.loading import load_spec
from study.reporting.methods.references import REFERENCES
from tests.support.inline import run_inline
from tests.support.samples import CHECKOUT, code_blocks, write_data
from trainables.catalogue import catalogue

QUICK = ["protocol.trials=2", "protocol.folds=1", "search.epochs=15", "data.size=16"]


@pytest.mark.parametrize(
    ("name", "variants"), [pytest.param("wider", 4, marks=pytest.mark.slow), ("clinic", 1), ("methods", 5)]
)
def test_the_guides(tmp_path, monkeypatch, command, name, variants):
    monkeypatch.chdir(tmp_path)
    write_data(tmp_path, rows=200)
    for line in code_blocks("docs/adding-a-data-set.md", "sh")[0].splitlines()[: 2 if name == "wider" else 1]:
        assert command(*shlex.split(line)[1:])[0] == 0
    for page in ("docs/adding-a-data-set.md", "docs/adding-a-method.md"):
        for block in code_blocks(page, "(?:python|yaml)"):
            (tmp_path / block.split()[1]).write_text(block)
    run_inline(load_spec(f"{name}.yaml", overrides=QUICK), tmp_path / "run")
    results = study.load("run")
    assert list(results.summary()["state"]) == ["done"] * variants
    assert results.summary()["rmse"].min() < 0.6 * results.predictions()["y"].std()
    if name == "methods":
        code, _, errors = command("export", "run", "-o", "model", "--variant", "beta_nll", "--level", "0.8")
        assert code == 0, errors
        study.load_dataset("spec.yaml")  # which unloads the plug-in
        assert "--plugin" in command("predict", "model", "images")[2]
        assert command("predict", "model", "images", "--plugin", "methods.py", "-o", "out.csv")[0] == 0


def test_the_reference_names_every_key_and_its_example_is_valid():
    page = (CHECKOUT / "docs/spec.md").read_text()
    known = catalogue()
    keys = {
        key
        for block in (schema.Data, Augment, schema.Grid, schema.Protocol, schema.Resources)
        for key in block.model_fields
    }
    methods = {
        name: each
        for name, each in {**known.outputs, **known.pretrainings, **known.ensembles}.items()
        if f"`{name}`" in page
    }
    keys |= {*known.fit["fast"]["none"], *(key for method in methods.values() for key in method.settings)}
    assert len(methods) == 17
    assert {key for key in keys if f"`{key}" not in page} == set()
    assert len(enumerate_variants(load_spec(yaml.safe_load(code_blocks("docs/spec.md", "yaml")[0])), known).kept) == 9


@pytest.mark.parametrize("path", sorted((CHECKOUT / "benchmarks/studies").glob("*.yaml")), ids=lambda path: path.stem)
def test_the_studies_behind_the_results_are_valid(path):
    assert enumerate_variants(load_spec(path), catalogue()).kept


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_to_pages_and_their_headings():
    broken = []
    for page in (*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/*.md"), *CHECKOUT.glob("examples/*/*.md")):
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_the_references_hold_all_that_a_methods_section_can_cite():
    page = (CHECKOUT / "docs/references.md").read_text()
    assert [key for key, text in REFERENCES.items() if text not in page] == []


def test_the_numbers_of_patients_are_those_that_the_product_needs():
    page = (CHECKOUT / "docs/patients.md").read_text()

    def row(name):
        cells = re.search(rf"^\| {name} \|(.*)", page, re.MULTILINE)[1]
        return [float(number) for number in re.findall(r"[\d.]+", cells.replace(",", ""))]

    for percent in (20, 10, 5, 1):
        for wrong, patients in zip((0, 1, 2, 5, 10), row(f"{percent}%"), strict=True):
            assert upper_bound(wrong, patients, 0.95) <= percent / 100 < upper_bound(wrong, patients - 1, 0.95)
    assert row("For a level of 90%") == [
        int(100 * lowest_coverage(rows, 0.9, 0.95)) for rows in (9, 30, 100, 300, 1000)
    ]
    names = {
        "classification": "Points of accuracy",
        "segmentation": "Points of Dice",
        "regression": "Percent of the CRPS",
    }
    for task, name in names.items():
        found = [100 * detectable_difference(TASKS[task], 5, 5, size, False) for size in row("Test patients")]
        assert row(name) == pytest.approx(found, abs=0.05)
