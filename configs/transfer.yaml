# Transfer against training from scratch, with the same steps of fine-tuning. The first trial's
# pre-training is that of families.yaml.
name: transfer
data:
  sources: [data/rfam.csv, data/families.csv]
finetune: {families: [CRW, RNP, SPR, SRP, tmRNA], epochs: 6, schedule: linear, batch: 4}
sweep:
  grid:
    pretrain: [{families: [RFAM], epochs: 12, schedule: linear}, false]
