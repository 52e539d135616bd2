# Polyp boxes in Kvasir-SEG's 945 images that have exactly one.
recipe: classic
data:
  task: box
  labels: single_polyp_boxes.csv
  images: kvasir-seg.zip/Kvasir-SEG/images
  image: filename
  target: [xmin, ymin, xmax, ymax]
  size: 64
  augment: {flip: true, shift: 0.1, probability: 0.5}
variants: {backbone: resnet18, transfer: finetune, output: [linear, ppgp]}
search: {epochs: 12, batch_size: 32}
protocol: {trials: 1, folds: 1, test_share: 0.15}
