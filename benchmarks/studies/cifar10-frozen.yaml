# Last-layer ensembles on a frozen ImageNet ResNet18.
recipe: classic
data: {task: classification, arrays: cifar10.npz, size: 64}
variants:
  backbone: resnet18
  transfer: frozen
  ensemble: [none, sgld, sgd, bootstrap, dropout, laplace]
search:
  sgld: &few {samples: 10}
  sgd: *few
  bootstrap: *few
protocol: {trials: 4, folds: 1}
