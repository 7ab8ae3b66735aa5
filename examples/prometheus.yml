global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: stemloop
    # With TLS, add `scheme: https`.
    authorization:
      credentials_file: viewer-token
    static_configs:
      - targets: ["127.0.0.1:7470"]
