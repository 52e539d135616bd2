# Both papers' methods in one table, on 4,000 X-rays. Every network gets its default settings, and each last-layer
# ensemble a search.
extends: bone-age-small.yaml
data: {limit: 4000, size: 40}
variants:
  - output: [linear, gaussian, mc_dropout, svgp, ppgp]
  - ensemble: [sgld, sgd, bootstrap, dropout, laplace, deep]
search:
  epochs: 12
  lr: 3e-3
  head_lr: 0.01
  weight_decay: 1e-5
  mc_dropout: {dropout_rate: 0.2}
  svgp: {head_lr: 0.05, inducing_points: 128, beta: 1}
  ppgp: {head_lr: 0.05, inducing_points: 128, beta: 1}
  deep: {samples: 3}
protocol: {trials: 6, test_share: 0.2}
