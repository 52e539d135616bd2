# PneumoniaMNIST, with its official split: a small network and three last-layer ensembles.
data:
  task: classification
  arrays: pneumoniamnist.npz
  positive: pneumonia
  classes: {0: normal, 1: pneumonia}
  augment: auto
variants:
  backbone: small_cnn
  ensemble: [none, sgld, bootstrap, dropout]
protocol: {trials: 4, folds: 5, calibrate: true}
