# The paper's protocol: pre-train on Rfam, and fine-tune on each other source of bpRNA-1m but PDB, after
# an 80% filter and up to 512 bases. ArchiveII's families replace RNAStrAlign's, and `hybrid` replaces
# `paper`, which needs a GPU. docs/results.md says how to make the tables.
name: families
data:
  sources: [data/rfam.csv, data/families.csv]
pretrain: {families: [RFAM], epochs: 12, schedule: linear}
finetune: {epochs: 14, schedule: linear}
