# One PPGP on a fine-tuned ResNet18, on all the X-rays, with sex as an input.
extends: bone-age-small.yaml
data:
  size: 100
  inputs: [male]
  augment: {flip: true, rotate: 15, shift: 0.05, probability: 0.3}
variants: {backbone: resnet18, transfer: finetune, output: ppgp}
search: {epochs: 8, batch_size: 48}
