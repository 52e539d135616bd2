# PneumoniaMNIST, with its official split.
data: {task: classification, arrays: pneumoniamnist.npz}
variants:
  backbone: small_cnn
  ensemble: [none, sgld, bootstrap, dropout, laplace]
search: {epochs: 6}
protocol: {trials: 2, folds: 2}
