"""How a paper names each method, and what it cites for it."""

REFERENCES = {
    "akiba": "Akiba T, Sano S, Yanase T, Ohta T, Koyama M. Optuna: a next-generation hyperparameter optimization "
    "framework. KDD 2019.",
    "amini": "Amini A, Schwarting W, Soleimany A, Rus D. Deep evidential regression. NeurIPS 2020.",
    "brosse": "Brosse N, Riquelme C, Martin A, Gelly S, Moulines E. On last-layer algorithms for classification: "
    "decoupling representation from uncertainty estimation. arXiv:2001.08049, 2020.",
    "caruana": "Caruana R, Niculescu-Mizil A, Crew G, Ksikes A. Ensemble selection from libraries of models. "
    "ICML 2004.",
    "fay": "Fay MP, Feuer EJ. Confidence intervals for directly standardized rates: a method based on the gamma "
    "distribution. Statistics in Medicine 16(7), 1997.",
    "gal": "Gal Y, Ghahramani Z. Dropout as a Bayesian approximation: representing model uncertainty in deep learning. "
    "ICML 2016.",
    "geifman": "Geifman Y, Uziel G, El-Yaniv R. Bias-reduced uncertainty estimation for deep neural classifiers. "
    "ICLR 2019.",
    "gneiting": "Gneiting T, Raftery AE. Strictly proper scoring rules, prediction, and estimation. Journal of the "
    "American Statistical Association 2007;102:359-378.",
    "guo": "Guo C, Pleiss G, Sun Y, Weinberger KQ. On calibration of modern neural networks. ICML 2017.",
    "ilse": "Ilse M, Tomczak JM, Welling M. Attention-based deep multiple instance learning. ICML 2018.",
    "jankowiak": "Jankowiak M, Pleiss G, Gardner JR. Parametric Gaussian process regressors. ICML 2020.",
    "koenker": "Koenker R, Bassett G. Regression quantiles. Econometrica 1978;46:33-50.",
    "kristiadi": "Kristiadi A, Hein M, Hennig P. Being Bayesian, even just a bit, fixes overconfidence in ReLU "
    "networks. ICML 2020.",
    "lakshminarayanan": "Lakshminarayanan B, Pritzel A, Blundell C. Simple and scalable predictive uncertainty "
    "estimation using deep ensembles. NeurIPS 2017.",
    "liu": "Liu JZ, Lin Z, Padhy S, Tran D, Bedrax-Weiss T, Lakshminarayanan B. Simple and principled uncertainty "
    "estimation with deterministic deep learning via distance awareness. NeurIPS 2020.",
    "maddox": "Maddox WJ, Garipov T, Izmailov P, Vetrov D, Wilson AG. A simple baseline for Bayesian uncertainty in "
    "deep learning. NeurIPS 2019.",
    "masci": "Masci J, Meier U, Ciresan D, Schmidhuber J. Stacked convolutional auto-encoders for hierarchical "
    "feature extraction. ICANN 2011.",
    "nix": "Nix DA, Weigend AS. Estimating the mean and variance of the target probability distribution. ICNN 1994.",
    "schroff": "Schroff F, Kalenichenko D, Philbin J. FaceNet: a unified embedding for face recognition and "
    "clustering. CVPR 2015.",
    "welling": "Welling M, Teh YW. Bayesian learning via stochastic gradient Langevin dynamics. ICML 2011.",
    "wilson": "Wilson AG, Hu Z, Salakhutdinov R, Xing EP. Stochastic variational deep kernel learning. NeurIPS 2016.",
    "wu": "Wu Z, Yang Y, Gu J, Tresp V. Quantifying predictive uncertainty in medical image analysis with deep kernel "
    "learning. IEEE ICHI 2021.",
}

# By axis and value: the words, and the keys of their references. Any other value goes by its own name.
METHODS: dict[str, dict[str, tuple[str, ...]]] = {
    "backbone": {
        "small_cnn": ("a four-layer convolutional network",),
        "residual_cnn": ("a small residual network",),
        "wide_residual_cnn": ("a wider residual network",),
        "mlp": ("a dense network",),
    },
    "transfer": {
        "none": ("random weights",),
        "finetune": ("pretrained weights that were fine-tuned",),
        "frozen": ("pretrained weights that stayed frozen",),
    },
    "pretraining": {
        "dml": ("metric learning with a triplet loss", "schroff", "wu"),
        "cae": ("a convolutional autoencoder", "masci", "wu"),
    },
    "output": {
        "linear": ("a linear layer",),
        "gaussian": ("a learned mean and variance", "nix"),
        "quantile": ("quantile regression", "koenker"),
        "evidential": ("deep evidential regression", "amini"),
        "svgp": ("a sparse variational Gaussian process", "wilson", "wu"),
        "ppgp": ("a parametric predictive Gaussian process", "jankowiak", "wu"),
        "sngp": ("a spectral-normalised neural Gaussian process", "liu"),
        "mc_dropout": ("Monte Carlo dropout", "gal"),
    },
    "ensemble": {
        "sgld": ("stochastic gradient Langevin dynamics", "welling", "brosse"),
        "sgd": ("iterates of stochastic gradient descent", "brosse"),
        "bootstrap": ("members fitted to bootstrap resamples", "brosse"),
        "dropout": ("dropout", "gal", "brosse"),
        "laplace": ("a Laplace approximation", "kristiadi"),
        "swag": ("SWAG", "maddox"),
        "deep": ("independently trained networks", "lakshminarayanan"),
    },
}

OBJECTIVES = {
    "crps": ("continuous ranked probability score (CRPS)", "gneiting"),
    "aurc": ("area under the risk-coverage curve (AURC)", "geifman"),
    "nll": ("negative log likelihood (NLL)",),
}


class Citations:
    """Numbers references in the order in which they are cited."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}

    def cite(self, words: str, *keys: str) -> str:
        numbers = sorted(self._numbers.setdefault(key, len(self._numbers) + 1) for key in keys)
        return f"{words} [{', '.join(map(str, numbers))}]" if keys else words

    def lines(self) -> list[str]:
        return [f"{number}. {REFERENCES[key]}" for key, number in self._numbers.items()]
