# What both data sets share: the methods, their budget, and the baseline that all are compared with.
plugins: [my_method.py, cells.py]
variants:
  - {backbone: mlp, output: [heavy_tails, ppgp, svgp, mc_dropout]}
  - {backbone: mlp, ensemble: [sgld, bootstrap]}
search:
  epochs: 10
  svgp: {inducing_points: 32}
  ppgp: {inducing_points: 32}
protocol: {trials: 4, folds: 3, test_share: 0.2, reference: ppgp}
