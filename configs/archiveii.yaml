# ArchiveII's fold 0 as one family, from the pre-training of families.yaml, which has no near-duplicate of
# the fold's test records.
name: archiveii
data:
  sources: [data/rfam.csv, {path: data/archiveii.csv.gz, family: ArchiveII}]
pretrain: {families: [RFAM], epochs: 12, schedule: linear}
finetune: {epochs: 20, schedule: linear, batch: 8, mutate: 0.1}
