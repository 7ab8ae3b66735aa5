# The built-in model: see models/README.md. It continues from the pre-training of families.yaml, and adds
# TR0's other sources. Most of its validation records are of Rfam families that it never trains on.
name: general
data:
  sources: [data/general.csv]
pretrain: {from: families, epochs: 2, schedule: linear, lr: 2e-3, mutate: 0.3}
