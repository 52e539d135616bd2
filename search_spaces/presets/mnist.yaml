recipe: classic
description: >-
  Brosse et al.'s ensembles on MNIST. Get the four IDX files from yann.lecun.com/exdb/mnist; --data is their
  folder. Or add --set data.options.download=true.
data:
  task: classification
  reader: mnist
  arrays: .
variants:
  backbone: mlp
  ensemble: [none, sgld, sgd, bootstrap, dropout]
  layers: [1, all]
search:
  hidden: {value: [20]}
  epochs: 20
  batch_size: 32
  schedule: constant
  lr: 1e-3
  head_lr: 1e-3
  weight_decay: 0
  sgld: {samples: [10, 100, 1000]}
  sgd: {samples: [10, 100, 1000]}
  bootstrap: {samples: [10, 100], epochs: 10}
  dropout: {epochs: [10, 30, 100]}
protocol: {trials: 10, folds: 1}
