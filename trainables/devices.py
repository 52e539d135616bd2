"""Which of this machine's GPUs PyTorch can really use. Ray's count, and `is_available()`, both say too much."""

import os
import re
import sys
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from search_spaces.common.errors import InputError
from search_spaces.common.machine import is_job_without_cards

INSTALL = "with the command on pytorch.org/get-started"
PRETEND = "STUDY_PRETEND_GPUS"  # set on a test's nodes, whose GPUs exist only in Ray's books


@dataclass(frozen=True)
class Card:
    index: int  # among those that this process sees
    name: str
    memory: int  # bytes


@dataclass(frozen=True)
class Cards:
    usable: list[Card]
    problem: str = ""  # why the others cannot be used, or why none is seen


def has_kernels(capability: tuple[int, int], built_for: Sequence[str]) -> bool:
    """A binary (sm_86) serves later cards of its own generation. PTX (compute_86) serves all later cards."""
    for match in filter(None, (re.fullmatch(r"(sm|compute)_(\d+)(\d)([af]?)", name) for name in built_for)):
        code = int(match[2]), int(match[3])
        reaches = match[4] != "a" and (code[0] == capability[0] or (match[1] == "compute" and not match[4]))
        if code == capability or (code < capability and reaches):
            return True
    return False


def find_cards() -> Cards:
    if is_job_without_cards():
        return Cards([], "this Slurm job was given no GPU. Ask for one, as with --gres=gpu:1")
    with warnings.catch_warnings(action="ignore"):  # torch says the same at length
        if not (torch.version.cuda or torch.version.hip):
            if sys.platform == "darwin":
                return Cards([], "uq-study does not train on Apple's GPUs")
            return Cards([], f"this PyTorch is built for processors only. Install a CUDA build, {INSTALL}")
        if not torch.cuda.is_available():
            return Cards(
                [],
                f"PyTorch finds no card with an NVIDIA driver for CUDA {torch.version.cuda}. If `nvidia-smi` shows an "
                f"older CUDA, update the driver, or install PyTorch's build for that CUDA, {INSTALL}",
            )
        usable, problem = [], ""
        for index in range(torch.cuda.device_count()):
            card = torch.cuda.get_device_properties(index)
            if torch.version.hip or has_kernels((card.major, card.minor), torch.cuda.get_arch_list()):
                usable.append(Card(index, card.name, card.total_memory))
            else:
                build = "for CUDA 12.6" if (card.major, card.minor) < (7, 5) else "for the newest CUDA"
                problem = (
                    f"this PyTorch has no kernels for the {card.name} (compute capability {card.major}.{card.minor}). "
                    f"Install its build {build}, {INSTALL}"
                )
        return Cards(usable, problem)


def pretends() -> bool:
    return bool(os.environ.get(PRETEND))


def choose_device(name: str = "auto") -> torch.device:
    """From what the user wrote after --device. `auto` is the first usable card, or else the processor."""
    match = re.fullmatch(r"auto|cpu|cuda(?::(\d+))?", name.strip().lower())
    if not match:
        raise InputError(f"--device {name}: write auto, cpu, cuda, or cuda:N for one of several cards.")
    if match[0] == "cpu":
        return torch.device("cpu")
    cards = find_cards()
    wanted = [card.index for card in cards.usable if match[1] is None or card.index == int(match[1])]
    if wanted:
        return torch.device("cuda", wanted[0])
    if match[0] == "auto":
        return torch.device("cpu")
    raise InputError(f"--device {name}: {cards.problem or f'the last card is cuda:{len(cards.usable) - 1}'}.")
