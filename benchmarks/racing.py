"""The same study of 12 variants with racing off and on.

1,000 bone-age images at 24 px; mlp and small_cnn, with and without DML, three outputs; 8 trials and 5 folds.
"""

from benchmarks.bone_age import data_block
from benchmarks.two_studies import compare

if __name__ == "__main__":
    variants = {"backbone": ["mlp", "small_cnn"], "pretraining": ["none", "dml"]}
    compare(
        {
            "data": data_block(limit=1000, size=24),
            "variants": variants,
            "search": {"dml": {"epochs": 5}},
            "protocol": {"trials": 8},
        },
        {"no racing": [], "racing": ["protocol.racing=true"]},
        lambda results: results.summary().set_index("variant")["validation"][results.verdict().winner],
        "the winner's validation CRPS",
    )
