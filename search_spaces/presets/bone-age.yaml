recipe: classic
description: >-
  Wu et al.'s grid on hand X-rays. Get the RSNA Pediatric Bone Age Challenge (2017) from rsna.org, or "rsna-bone-age"
  from Kaggle; --data is its folder. Non-commercial use.
data:
  task: regression
  reader: bone-age
  images: .
  unit: months
  size: 256
  augment: {flip: true, rotate: 25, probability: 0.2}
  subgroups: [male]
variants:
  - backbone: [resnet18, densenet121]
    transfer: [none, finetune]
    pretraining: [none, dml, cae]
    output: [linear, svgp, ppgp]
  - backbone: [resnet18, densenet121]
    transfer: finetune
    output: mc_dropout
search:
  epochs: 100
  batch_size: 128
  schedule: constant
  lr: {low: 1e-5, high: 1e-3, log: true, default: 3e-5}
  head_lr: 0.01
  weight_decay: 1e-4
  svgp: {inducing_points: 1280, beta: 1}
  ppgp: {inducing_points: 1280, beta: 1}
  mc_dropout: {dropout_rate: 0.2, passes: 50}
  dml: {epochs: 100, batch_size: 128, lr: 1e-4, patience: 10}
  cae: {epochs: 100, batch_size: 128, lr: 3e-4, patience: 15}
protocol: {trials: 5, folds: 5, test_share: 0.1}
