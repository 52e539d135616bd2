"""Checks the answers of docs/tutorial.md against their labels: `python check_promises.py answers.csv`."""

import sys

import pandas as pd

answers = pd.read_csv(sys.argv[1])
malignant, accepted = answers[answers["y"] == "malignant"], answers[~answers["refer"]]
caught = (malignant["predicted"] == "malignant") | malignant["refer"]
print(f"Sensitivity: {caught.mean():.1%} of the malignant lesions are called so, or referred")
print(f"Risk: {(accepted['predicted'] != accepted['y']).mean():.1%} of the accepted cases are wrong")
for name, cases in answers.groupby("y"):
    print(f"Coverage: {cases['set'].str.contains(name).mean():.1%} of the sets of {name} lesions hold the truth")
