# GPU workers that scale to zero, with every optional part.
pools:
  cpu: {replicas: 1}
  h100:
    gpus: 4
    sharedMemory: 4Gi
    nodeSelector: {nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3}
    tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
    autoscaling: {enabled: true, maxReplicas: 4}
serving:
  enabled: true
  model: rna@production
  autoscaling: {enabled: true}
tls: {enabled: true}
ingress: {enabled: true, host: stemloop.example.com, tlsSecret: stemloop-public}
serviceMonitor: {enabled: true}
networkPolicy:
  clients:
    - namespaceSelector: {matchLabels: {team: rna}}
    # KEDA, Prometheus and the ingress controller. Change the selectors to match their installations.
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: keda}}
      podSelector: {matchLabels: {app: keda-operator}}
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}
      podSelector: {matchLabels: {app.kubernetes.io/name: prometheus}}
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: traefik}}
      podSelector: {matchLabels: {app.kubernetes.io/name: traefik}}
  servingClients:
    - namespaceSelector: {matchLabels: {team: rna}}
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}
      podSelector: {matchLabels: {app.kubernetes.io/name: prometheus}}
