"""Small models of the target from a study's extra inputs, with no image. scikit-learn is slow to import."""

from collections.abc import Callable

import numpy as np

from analysis.predictions import Floats, Integers

KERNEL_FEATURES = 50
Model = Callable[[Floats], Floats]


def smooth_features(inputs: Floats) -> Model:
    """The standardised inputs and an RBF kernel's features, on which a linear model can learn curves."""
    from sklearn.kernel_approximation import Nystroem
    from sklearn.pipeline import make_pipeline, make_union
    from sklearn.preprocessing import FunctionTransformer, StandardScaler

    kernel = Nystroem(n_components=min(KERNEL_FEATURES, len(inputs)), random_state=0)
    return make_pipeline(StandardScaler(), make_union(FunctionTransformer(), kernel)).fit(inputs).transform


def ridge_means(features: Floats, targets: Floats) -> Model:
    """Its penalty is chosen by leaving out one training row at a time."""
    from sklearn.linear_model import RidgeCV

    model = RidgeCV(np.geomspace(1e-3, 1e3, 13)).fit(features, targets)
    return lambda new: model.predict(new).reshape(len(new), -1)


def class_probabilities(features: Floats, labels: Integers, classes: int) -> Model:
    """Logistic regression. One made-up row of each class keeps a class that training lacks from being impossible."""
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression(max_iter=1000).fit(features, labels) if len(set(labels.tolist())) > 1 else None

    def probabilities(new: Floats) -> Floats:
        shares = np.zeros((len(new), classes))
        shares[:, np.unique(labels)] = 1 if model is None else model.predict_proba(new)
        return (len(labels) * shares + 1) / (len(labels) + classes)

    return probabilities
