# The paper's first experiment: each pre-training loss, before and after fine-tuning with the constraint
# layer, and the search for pw. `compact` and short records replace `paper`, which needs a GPU.
# docs/results.md says how to make the tables.
name: losses
data:
  sources: [data/rfam.csv, data/ts0.csv]
  families: [RFAM]
  length: {max: 128}
model: compact
finetune: {strategy: full, steps: 200, schedule: linear}
sweep:
  grid:
    pretrain:
      - {epochs: 2, schedule: linear, loss: weighted_logistic, pw: {search: [1, 2048], steps: 100}}
      - {epochs: 2, schedule: linear, loss: pr_auc}
      - {epochs: 2, schedule: linear, loss: negative_f1}
      - {epochs: 2, schedule: linear, loss: partner_softmax}
