# bpRNA's published split. It continues from the first built-in model, which has seen most of TR0 and nothing else.
name: tr0
data:
  sources: [data/bprna_tr0_vl0_ts0.csv.gz]
pretrain: {from: builtin:general@1, epochs: 8, schedule: linear, lr: 3e-3, mutate: 0.2}
