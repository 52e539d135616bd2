recipe: classic
description: >-
  Brosse et al.'s ensembles on 1 to 3 dense layers over a frozen NASNet. Get ILSVRC 2012 from image-net.org (train and
  val, a folder per class) or from Kaggle's object localization challenge; --data is its folder. The decoded images
  take 440 GB.
data:
  task: classification
  reader: imagenet
  images: .
  size: 331
variants:
  backbone: nasnetalarge
  transfer: frozen
  ensemble: [none, sgld, sgd, bootstrap, dropout]
  layers: [1, 2, 3]
search:
  hidden: {value: [4032, 4032]}
  epochs: 10
  batch_size: 512
  lr: {low: 1e-5, high: 1e-3, log: true}
  head_lr: {low: 1e-5, high: 1e-3, log: true}
  sgld: {batch_size: 512, samples: [10, 100]}
  sgd: {batch_size: 512, samples: [10, 100]}
  bootstrap: {batch_size: 512, samples: 10}
  dropout: {batch_size: 512}
protocol: {trials: 5, folds: 1, validation_share: 0.04}
