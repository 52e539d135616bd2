import pytest

from search_spaces.common.errors import InputError
from search_spaces.distributions import Choice, Range
from search_spaces.grid import enumerate_variants
from search_spaces.loading import load_spec, preset_names
from search_spaces.space import ensemble_space, fit_space
from trainables.catalogue import catalogue


def spec(task="regression", **blocks):
    return load_spec({"data": {"task": task, "images": "."}, **blocks})


def ids(**blocks):
    return [variant.id for variant in enumerate_variants(spec(**blocks), catalogue()).kept]


def test_meaningless_cells_are_left_out_with_a_reason():
    grid = {"backbone": ["small_cnn", "resnet18"], "transfer": ["none", "finetune"], "output": ["linear", "svgp"]}
    found = enumerate_variants(spec(variants=grid | {"ensemble": ["none", "sgld"], "layers": [1, 3]}), catalogue())
    assert len(found.kept) == 3 * 3
    assert sorted(reason[:20] for reason in found.left_out) == [
        "ensembles build on t",
        "layers: 3 is more th",
        "small_cnn has no Ima",
    ]


def test_an_ensemble_brings_its_parent_and_deep_ignores_layers():
    assert ids(task="classification", variants={"ensemble": ["sgd", "deep"]}) == [
        "small_cnn/none/none/linear/none/none",
        "small_cnn/none/none/linear/sgd/1",
        "small_cnn/none/none/linear/deep/all",
    ]


@pytest.mark.parametrize(
    ("blocks", "message"),
    [
        ({"variants": {"output": "pgpp"}}, "Did you mean 'ppgp'"),
        ({"variants": {"backbone": "resnet_18"}}, "Did you mean 'resnet18'"),
        ({"search": {"epoch": 3}}, "Did you mean 'epochs'"),
        ({"search": {"inducing_points": 3}}, "belongs under svgp or ppgp"),
        ({"search": {"ppgp": {"kernel": "matern"}}}, "search.ppgp.kernel"),
        ({"search": {"dml": {"epochs": [1, 2]}}}, "give one value"),
        ({"search": {"epochs": 2.5}}, "search.epochs"),
        ({"search": {"lr": {"low": 1, "high": 0.1}}}, "above high"),
        ({"search": {"weight_decay": {"low": 0, "high": 1, "log": True}}}, "above 0"),
        ({"search": {"hidden": []}}, "value: "),
        ({"variants": {"transfer": "frozen"}}, "nothing is left"),
        ({"variants": {"layers": list(range(1, 9999))}}, "the limit is 10,000"),
    ],
)
def test_names_and_settings_are_checked(blocks, message):
    with pytest.raises(InputError, match=message):
        ids(**blocks)


def test_each_block_governs_its_own_method():
    own = spec(search={"epochs": 7, "lr": {"low": 0.01, "high": 1, "log": True}, "ppgp": {"epochs": [3, 4]}})
    linear, ppgp = (fit_space(own, catalogue(), "none", output) for output in ("linear", "ppgp"))
    assert (linear.distributions["epochs"], ppgp.distributions["epochs"]) == (Choice((7,)), Choice((3, 4)))
    assert linear.distributions["lr"] == Range(0.01, 1.0, log=True)
    assert linear.defaults["lr"] == pytest.approx(0.1)  # the usual rate is out of range, so the middle
    assert linear.defaults["hidden"] == [50]
    assert ensemble_space(own, catalogue(), "bootstrap").defaults["epochs"] == 10
    assert fit_space(spec("classification"), catalogue(), "none", "linear").defaults["hidden"] == []


@pytest.mark.parametrize("name", preset_names())
def test_presets_leave_nothing_out(name):
    assert enumerate_variants(load_spec(name), catalogue()).left_out == {}
