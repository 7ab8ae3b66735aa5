# An S3 server of your own, a standby coordinator, teams with single sign-on, Experiment resources, and retraining
# each night.
store:
  url: s3://rna/stemloop
  s3: {endpoint: "https://s3.example.com", region: eu-west-1, existingSecret: s3-keys}
coordinator: {replicas: 2}
controller: {enabled: true}
access:
  teams:
    rna: {members: ci, data_readers: ci, namespaces: rna-experiments, sources: "s3://rna/data", max_priority: 10, device_hours_per_month: 2000}
  issuers:
    corp:
      url: https://login.example.com
      name_claim: email
      sign_in: {client_id: stemloop, client_secret_file: /run/stemloop-access/client-secret, cli_client_id: stemloop-cli}
      rules:
        - {claims: {groups: rna}, role: submitter, team: rna, read_data: true}
    cluster:
      url: https://kubernetes.default.svc.cluster.local
      audience: stemloop
      ca_file: /run/kubernetes/ca.crt
      token_file: /run/kubernetes/token
      rules:
        - {claims: {sub: "system:serviceaccount:rna-experiments:*"}, role: submitter, team: rna}
accessSecret: stemloop-sign-in
mountKubernetesCredentials: true
retraining:
  enabled: true
  experiment: |
    data: {sources: ["s3://rna/data/families.csv.gz"]}
    pretrain: {from: base@1}
    finetune: {families: all}
    gates: [{metric: f1, max_drop: 0.01}]
    promote: rna@production
