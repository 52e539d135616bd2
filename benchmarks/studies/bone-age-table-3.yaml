# The 18 cells of Wu et al.'s Table III, on 1,500 training, 300 validation and 1,000 test X-rays.
recipe: classic
data:
  task: regression
  labels: boneage-training-dataset.csv
  images: boneage-training-dataset.zip
  image: id
  target: boneage
  unit: months
  size: 64
  augment: {flip: true}
  subgroups: [male]
  limit: 2800
variants:
  backbone: resnet18
  transfer: [none, finetune]
  pretraining: [none, dml, cae]
  output: [linear, svgp, ppgp]
search:
  epochs: 6
  batch_size: 32
  lr: 1e-3
  dml: {epochs: 4}
  cae: {epochs: 4}
protocol: {trials: 1, folds: 1, test_share: 0.357, validation_share: 0.107}
