# Fine-tuning on bpRNA-1m's records with a pseudoknot, from the pre-training of families.yaml.
name: pseudoknots
data:
  sources: [data/rfam.csv, data/knotted.csv]
pretrain: {families: [RFAM], epochs: 12, schedule: linear}
finetune: {epochs: 2, schedule: linear}
