description: >-
  Brosse et al.'s ensembles on CIFAR-10. Get the Python version from cs.toronto.edu/~kriz/cifar.html; --data is its
  folder. Or add --set data.options.download=true.
extends: mnist
data:
  reader: cifar10
  augment: {flip: true, shift: 0.1, rotate: 15}
variants:
  backbone: vgg16
search:
  hidden: {value: [512]}
  epochs: 250
  batch_size: 128
  optimizer: sgd
  schedule: halving
  lr: 0.1
  head_lr: 0.1
  weight_decay: 1e-3
  sgld: {batch_size: 128}
  sgd: {batch_size: 128}
  bootstrap: {batch_size: 128}
  dropout: {batch_size: 128}
