import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from search_spaces.common.errors import InputError
from search_spaces.common.text import decode_text
from search_spaces.loading import load_spec, preset_names
from search_spaces.schema import Spec

CLEAN = "name: âge\ndata:\n  task: regression\n  labels: l.csv\n  images: pictures/all\nsearch:\n  lr: 1e-4\n"


def load(folder, text, **options):
    (folder / "s.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_spec(folder / "s.yaml", **options)


def test_exponents_are_numbers_and_paths_are_relative_to_the_file(tmp_path):
    spec = load(tmp_path, CLEAN)
    assert spec.search == {"lr": 0.0001}
    assert spec.data.labels == [tmp_path / "l.csv"]
    (tmp_path / "elsewhere").mkdir()
    assert load(tmp_path, CLEAN, data=tmp_path / "elsewhere").data.images == [tmp_path / "elsewhere/pictures/all"]


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-le"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", " \t\n"),
        CLEAN.replace("  ", "\xa0\xa0"),
        CLEAN.replace("pictures/all", "pictures\\all"),
        "---\n" + CLEAN + "resources:\n",
    ],
)
def test_a_spec_as_people_save_it_is_the_clean_one(tmp_path, saved):
    assert load(tmp_path, saved) == load(tmp_path, CLEAN)


@given(
    st.lists(
        st.sampled_from(["007", "12.5", "Zürich", "µm", "Größe", "é", "São Paulo", "€", "°", "ok"]),
        min_size=1,
        max_size=9,
    ),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]),
    st.sampled_from([0, 3, 3000]),
)
@settings(max_examples=300)
def test_text_reads_back_in_every_promised_encoding(cells, encoding, plain_rows):
    text = "id,site\n" + "1,a\n" * plain_rows + "".join(f"{row},{cell}\n" for row, cell in enumerate(cells))
    assert decode_text(text.encode(encoding), "t") == text


def test_words_and_padded_numbers_stay_text(tmp_path):
    spec = load(tmp_path, CLEAN.replace("  task", "  where: {site: [010, no]}\n  task"))
    assert spec.data.where == {"site": ["010", "no"]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "epochs: 3", "belongs under search"),
        (CLEAN + "protocl: {}", "Did you mean 'protocol'"),
        (CLEAN + "protocol: {trails: 3}", "protocol.trails: unknown key. Did you mean 'trials'"),
        (CLEAN.replace("regression", "regresion"), "Did you mean 'regression'"),
        (CLEAN.replace("  task", "  augment: {flipp: true}\n  task"), "Did you mean 'flip'"),
        (CLEAN + "variants: [{outpt: linear}]", "Did you mean 'output'"),
        (CLEAN + "protocol: {objective: aurc}", "no objective for regression"),
        (CLEAN + "protocol: {trials: 0, folds: 0}", "2 problems"),
        (CLEAN + "protocol: {time_limit: soon}", "not a duration"),
        (CLEAN + "  lr: 2", "line 8.*'lr' is given twice"),
        (CLEAN + "\tepochs: 2", "indent with spaces"),
        (CLEAN + "  head_lr: [0,01, 0,1]", "decimal point"),
        (CLEAN + "extends: s.yaml", "circle"),
        (CLEAN + "x: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("", "at least 'data'"),
        ("a: " + "[" * 5000 + "]" * 5000, "levels deep"),
        (
            "a: &a [1, 1, 1, 1]\n"
            + "".join(f"{b}: &{b} [{f'*{a}, ' * 9}]\n" for a, b in zip("abcdefgh", "bcdefghi", strict=True)),
            "limit",
        ),
        ("# " + "x" * 1_000_001, "at most"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_bad_spec_gets_its_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, text)


def test_extends_merges_blocks_and_set_has_the_last_word(tmp_path):
    text = "extends: bone-age\ndata: {size: 32}\nsearch: {lr: {low: 0.1, high: 0.2}, epochs: null}"
    spec = load(tmp_path, text, overrides=["variants.backbone=[mlp]", "protocol.time_limit=1h30m"])
    assert (spec.data.size, spec.data.unit, spec.data.images) == (32, "months", [tmp_path])
    assert spec.search["lr"] == {"low": 0.1, "high": 0.2}
    assert "epochs" not in spec.search
    assert [grid.backbone for grid in spec.variants] == [["mlp"], ["mlp"]]
    assert spec.protocol.time_limit == 5400


@pytest.mark.parametrize("name", preset_names())
def test_a_spec_survives_being_stored(name):
    spec = load_spec(name)
    assert Spec.model_validate(spec.model_dump(mode="json")) == spec == load_spec(spec)
