description: scikit-learn's handwritten digits, with last-layer ensembles. No download.
data:
  task: classification
  reader: digits
variants:
  backbone: mlp
  ensemble: [none, sgld, sgd, bootstrap, dropout, laplace]
search:
  hidden: {value: [20]}
protocol: {trials: 3, folds: 5, test_share: 0.2, calibrate: true}
