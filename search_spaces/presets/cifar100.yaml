description: >-
  Brosse et al.'s ensembles on CIFAR-100. Get the Python version from cs.toronto.edu/~kriz/cifar.html; --data is its
  folder. Or add --set data.options.download=true.
extends: cifar10
data:
  reader: cifar100
