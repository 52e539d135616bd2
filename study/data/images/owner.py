"""Whose image a file holds."""

from typing import NamedTuple


class Owner(NamedTuple):
    """By the file's own header. What it does not say is empty."""

    patient_id: str = ""
    name_digest: str = ""
    exam: str = ""
