# PneumoniaMNIST, with its official split: what `study init` writes, with the classes named.
recipe: classic
data:
  task: classification
  arrays: pneumoniamnist.npz
  positive: pneumonia
  classes: {0: normal, 1: pneumonia}
variants:
  backbone: small_cnn
  ensemble: [none, sgld, bootstrap, dropout]
search:
  epochs: 15
  batch_size: 64
  lr: {low: 1e-4, high: 1e-2, log: true}
protocol: {trials: 8, folds: 5, calibrate: true}
