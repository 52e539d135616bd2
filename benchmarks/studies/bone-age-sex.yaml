# A PPGP on a fine-tuned ResNet18, on all the X-rays, with and without the sex. --data is the folder of the download.
data:
  task: regression
  labels: boneage-training-dataset.csv
  images: boneage-training-dataset.zip
  image: id
  target: boneage
  unit: months
  size: 100
  inputs: [male]
  augment: {flip: true, rotate: 15, shift: 0.05, probability: 0.3}
  subgroups: [male]
variants:
  backbone: resnet18
  transfer: finetune
  output: ppgp
  setup:
    with_sex: {}
    plain: {inputs: []}
search: {epochs: 12, batch_size: 48}
protocol: {trials: 1, folds: 1, calibrate: true}
