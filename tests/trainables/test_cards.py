"""What can be known of GPUs without one: torch's own answers are replaced by those that such a card gives."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

import study
from search_spaces.geometry import Geometry
from search_spaces.loading import load_spec
from search_spaces.schema import Resources
from study.cluster import private_ray
from study.cluster.capacity import choose_request
from study.planning.graph import Graph
from study.planning.packing import Demand, demand_of
from study.planning.plan import make_plan
from tests.support.bench import Bench
from tests.support.inline import execute, run_inline
from tests.support.samples import small_spec, write_data
from trainables import devices
from trainables.configs import ModelConfig
from trainables.models import footprint, precision
from trainables.models.encoder import Encoder
from trainables.outputs.linear import Linear
from trainables.training.optimizers import ParameterGroup, make_optimizers

GIB = 2**30
CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120"]
V100, T4, L4 = ("Tesla V100", 7, 0), ("Tesla T4", 7, 5), ("NVIDIA L4", 8, 9)


@pytest.fixture
def machine_with(monkeypatch):
    def install(*cards, driver_works=True):
        described = [SimpleNamespace(name=n, major=a, minor=b, total_memory=16 * GIB) for n, a, b in cards]
        monkeypatch.setattr(torch.version, "cuda", "13.0")
        monkeypatch.setattr(torch.cuda, "is_available", lambda: driver_works)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(cards))
        monkeypatch.setattr(torch.cuda, "get_device_properties", described.__getitem__)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: CUDA_13)
        return devices.find_cards()

    return install


@pytest.mark.parametrize(
    ("capability", "built_for", "expected"),
    [
        ((7, 0), CUDA_13, False),  # of the same generation as sm_75, which torch's older check lets pass
        ((6, 1), CUDA_13, False),
        ((7, 5), CUDA_13, True),
        ((8, 9), CUDA_13, True),
        ((12, 1), CUDA_13, True),
        ((13, 0), CUDA_13, False),
        ((13, 0), ["compute_120"], True),
        ((7, 0), ["compute_120"], False),
        ((9, 0), ["sm_90a"], True),
        ((10, 3), ["sm_100a"], False),
    ],
)
def test_kernels_follow_nvidias_rules_of_compatibility(capability, built_for, expected):
    assert devices.has_kernels(capability, built_for) == expected


def test_a_card_without_kernels_is_passed_over_with_the_install_that_helps(machine_with, monkeypatch):
    cards = machine_with(V100, L4, T4)
    assert [card.index for card in cards.usable] == [1, 2]
    assert "no kernels for the Tesla V100 (compute capability 7.0). Install its build for CUDA 12.6" in cards.problem
    assert [str(devices.choose_device(name)) for name in ("auto", "cuda:2", "CPU")] == ["cuda:1", "cuda:2", "cpu"]
    with pytest.raises(study.InputError, match=r"--device cuda:0: .*V100"):
        devices.choose_device("cuda:0")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6,7")  # as Slurm would
    assert private_ray._only(cards) == {"CUDA_VISIBLE_DEVICES": "6,7"}


def test_an_old_driver_and_a_mac_have_no_usable_card(machine_with, monkeypatch):
    assert "update the driver" in machine_with(T4, driver_works=False).problem
    assert devices.choose_device().type == "cpu"
    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.setattr("sys.platform", "darwin")
    assert devices.find_cards() == devices.Cards([], "uq-study does not train on Apple's GPUs")
    with pytest.raises(study.InputError, match="write auto, cpu, cuda"):
        devices.choose_device("gpu")


@pytest.mark.parametrize(
    "text",
    [
        "CUDA error: out of memory\nCUDA kernel errors might be asynchronously reported",
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
        "FIND was unable to find an engine to execute this computation",
        "CUDA error: no kernel image is available for execution on the device",
        "CUDA error: uncorrectable ECC error encountered",
    ],
)
def test_the_machines_faults_are_retried_and_never_blamed_on_the_settings(tmp_path, monkeypatch, text):
    spec, loss, faults = small_spec(write_data(tmp_path)), Linear.loss, [1]

    def failing(*arguments):
        if faults[0]:
            faults[0] -= 1
            raise RuntimeError(text)
        return loss(*arguments)

    monkeypatch.setattr(Linear, "loss", failing)
    assert [stage.kind for stage in run_inline(spec, tmp_path / "once", execute)] == ["fit", "fit", "predict"]
    faults[0] = 100
    run_inline(spec, tmp_path / "always")
    assert list(study.load(tmp_path / "always").trials()["state"]) == ["failed"]
    faults[0] = 0
    run_inline(spec, tmp_path / "always")
    assert study.load(tmp_path / "always").complete


def test_sgd_survives_a_first_step_that_overflows():
    """Against the plain step. In deterministic mode, memory that is not initialised holds NaN."""
    weights = [torch.nn.Parameter(torch.ones(64)) for _ in range(2)]
    fused = make_optimizers([ParameterGroup(weights[:1], 0.1)], "sgd", torch.float16)[0]
    torch.use_deterministic_algorithms(True)
    try:
        for weight, optimizer in zip(
            weights, (fused, torch.optim.SGD(weights[1:], 0.1, momentum=0.9, nesterov=True)), strict=True
        ):
            scaler = torch.amp.GradScaler("cpu")
            for factor in (float("inf"), 1.0, 2.0):
                optimizer.zero_grad()
                scaler.scale(factor * weight.square().sum()).backward()
                scaler.step(optimizer)
                scaler.update()
    finally:
        torch.use_deterministic_algorithms(False)
    torch.testing.assert_close(*weights)


def test_predictions_that_overlap_as_two_threads_do_keep_float32_and_then_restore_tf32():
    with torch.no_grad():  # which is each thread's own, and here would be left off
        first, second = precision.predicting(), precision.predicting()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert torch.backends.cudnn.conv.fp32_precision == "ieee"
        second.__exit__(None, None, None)
    assert torch.backends.cudnn.conv.fp32_precision == "tf32"


def test_predictions_turn_tf32_off_and_training_keeps_it(tmp_path, monkeypatch):
    seen, of_each = set(), Encoder.of_each

    def watched(self, images):
        if len(images) > 1:
            seen.add((self.training, torch.backends.cudnn.conv.fp32_precision))
        return of_each(self, images)

    monkeypatch.setattr(Encoder, "of_each", watched)
    run_inline(small_spec(write_data(tmp_path), variants={"ensemble": ["none", "laplace"]}), tmp_path / "run")
    model = study.export(tmp_path / "run", tmp_path / "model", level=0.8, device="cpu")
    study.load_predictor(model, device="cpu").predict(np.zeros((2, 16, 16), np.uint8))
    assert seen == {(True, "tf32"), (False, "ieee")}


def test_the_footprint_of_resnet18_is_its_weights_and_its_known_activations(tmp_path):
    config = ModelConfig(**Bench(tmp_path, "classification").params("linear", "resnet18")["network"])
    config = ModelConfig(**vars(config) | {"geometry": Geometry("image", 3, 224, 224)})
    empty, full = (footprint.footprint(config, rows).training for rows in (0, 100))
    assert empty == pytest.approx(footprint.WEIGHT_COPIES * 4 * 11.2e6, rel=0.02)
    # By hand: the input, each convolution's and each ReLU's output, and the pooling's with its 8-byte indices.
    maps = 2 * 64 * 112**2 + 3 * 64 * 56**2 + 8 * 64 * 56**2 + 9 * (128 * 28**2 + 256 * 14**2 + 512 * 7**2)
    assert (full - empty) / 100 / footprint.SLACK == pytest.approx(4 * (3 * 224**2 + maps), rel=0.03)


@pytest.mark.parametrize(
    ("gibs", "side_by_side", "node", "share"),
    [
        (1, 100, {"CPU": 4, "GPU": 1}, 0.25),  # the cores decide
        (5, 100, {"CPU": 32, "GPU": 1}, 0.3333),  # the memory does
        (1, 100, {"CPU": 96, "GPU": 1}, 0.125),
        (40, 100, {"CPU": 32, "GPU": 1}, 1.0),
        (1, 8, {"CPU": 96, "GPU": 8}, 1.0),  # no card is left idle
        (1, 100, {"CPU": 2, "GPU": 4}, 1.0),
    ],
)
def test_auto_shares_a_card_by_memory_and_cores(gibs, side_by_side, node, share):
    demand = Demand([footprint.Footprint(gibs * GIB - footprint.CONTEXT, 0, 1, 1)], 0, side_by_side)
    assert choose_request(Resources(), [node], [], demand, [16 * GIB]).gpu == share
    assert choose_request(Resources(gpu=0.5), [node], [], demand, [16 * GIB]).gpu == 0.5


def test_the_demand_follows_the_largest_batch_that_the_search_can_draw(tmp_path):
    data = write_data(tmp_path)
    variants = {"backbone": "small_cnn", "output": ["linear", "ppgp"], "pretraining": ["none", "dml"]}
    plans = (
        make_plan(load_spec(small_spec(data, variants=variants, search={"batch_size": n}))) for n in (16, [16, 8192])
    )
    small, large = (demand_of(plan, Graph(plan)) for plan in plans)
    assert small.bytes_on(16 * GIB) < GIB < large.bytes_on(16 * GIB)
    assert (small.image_bytes, small.side_by_side) == (120 * 16 * 16, 4)
