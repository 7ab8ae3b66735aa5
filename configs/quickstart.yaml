# The whole method in a couple of minutes on a laptop: a search for pw, pre-training with the plateau
# rule, and fine-tuning for each family.
name: quickstart
seed: 7
data:
  sources: [sample/rna.csv.gz]
  length: {max: 180}
model: compact
pretrain:
  loss: weighted_logistic
  pw: {search: [1, 256], steps: 60}
  batch: 8
  epochs: 10
  lr: 4e-3
  schedule: {plateau: {min_delta: 4e-4, patience: 2, factor: 0.5}}
finetune:
  families: [tRNA, Vault]
  strategy: auto
  batch: 8
  epochs: 3
