seed: 1
data:
  sources: [../../configs/sample/rna.csv.gz]
  length: {max: 100}
  # The records must not depend on the search for near-duplicates.
  dedup: false
  # Without validation the last weights are kept, so that every step counts.
  split: {train: 0.3, valid: 0, test: 0.7}
pretrain: {batch: 12, steps: 4, schedule: linear}
finetune: {families: [tRNA, Vault], strategy: full, batch: 12, steps: 6, schedule: linear}
