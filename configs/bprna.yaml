# Pre-train on bpRNA-1m's Rfam records, then fine-tune on each of its other source databases.
# The table needs the columns id, family, sequence and structure, with the source (RFAM, CRW, ...)
# as the family. Put it beside this file, or name it: --set data.sources=PATH
name: bprna
seed: 7
data:
  sources: [bprna_1m.csv.gz]
  length: {min: 1, max: 512}
  dedup: 0.8
  split: {train: 0.8, valid: 0.1, test: 0.1}
model: compact
pretrain:
  families: [RFAM]
  buckets: [128, 512]
  loss: weighted_logistic
  pw: {search: [1, 2048]}
  batch: 32
  epochs: 40
  optimizer: muon
  lr: 4e-3
  schedule: {plateau: {min_delta: 4e-4, patience: 3, factor: 0.7}}
finetune:
  families: all
  strategy: auto
  epochs: 10
