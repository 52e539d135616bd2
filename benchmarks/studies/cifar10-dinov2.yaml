# A frozen DINOv2, which sees the images at 112 px.
data: {task: classification, arrays: cifar10.npz}
variants: {backbone: "hf:facebook/dinov2-small", transfer: frozen}
protocol: {trials: 4, folds: 5, calibrate: true}
