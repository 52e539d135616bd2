# Extends a run of mnist-layers.yaml by the last sample of its last-layer SGD chain, at the rate that validation chose.
extends: mnist-layers.yaml
plugins: [last_sample.py]
variants:
  - {backbone: mlp, ensemble: [none, sgld, sgd, bootstrap, dropout], layers: [1, all]}
  - {backbone: mlp, ensemble: sgd_last}
search:
  sgd_last: {lr: 0.001, batch_size: 64, samples: 20}
