"""What a run's spec gives away, and what it must keep."""

import yaml

from search_spaces.loading import load_spec
from study.storage.shareable_spec import shareable_spec, spec_to_repeat

DATA = {"task": "regression", "labels": "/home/alice/a.csv", "images": "/mnt/pacs/scans", "image": "id", "target": "y"}


def test_the_page_shows_no_folder_and_no_patients_value():
    shown = shareable_spec(load_spec({"data": DATA | {"real": [20345]}}))
    assert "a.csv" in shown
    assert [word for word in ("alice", "pacs", "20345") if word in shown] == []


def test_a_site_that_does_not_inherit_a_key_does_not_in_the_repeat():
    site = {"labels": "/home/alice/b.csv", "unknown": []}
    spec = load_spec({"data": DATA | {"unknown": [999], "external": {"b": site}}})
    again = load_spec(yaml.safe_load(spec_to_repeat(spec))).data
    assert again.unknown
    assert not again.elsewhere(again.external["b"]).unknown
