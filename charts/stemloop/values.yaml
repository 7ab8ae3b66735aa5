image:
  # The images are REPOSITORY/coordinator, REPOSITORY/worker-cpu and REPOSITORY/worker-cuda.
  repository: stemloop
  # By default, the chart's appVersion. The coordinator and its workers must have the same version.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

store:
  # s3://bucket/prefix. Without it, the store is a volume that the coordinator mounts and serves to workers.
  url: ""
  s3:
    endpoint: ""
    region: ""
    # A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. Without it, the service account's identity is used.
    existingSecret: ""
    # Get the node role's credentials from the cloud's instance metadata service.
    instanceCredentials: false
  # `helm uninstall` keeps the volume, and a release of the same name reuses it.
  volume:
    size: 20Gi
    storageClass: ""
    existingClaim: ""

serviceAccount:
  # An existing one; by default the chart creates one.
  name: ""
  # Such as eks.amazonaws.com/role-arn.
  annotations: {}

tokens:
  # Each name gets a random secret, which upgrades keep. The chart's own pods use viewer, ci and worker,
  # and controller, which `controller.enabled` adds.
  roles:
    admin: admin
    ci: submitter
    viewer: viewer
    worker: worker
  # A Secret with the coordinator's file as `tokens`, and the secret of each of the chart's tokens under its name.
  existingSecret: ""

# The coordinator's access file: `teams` and OpenID Connect `issuers`. See docs/access.md.
access: {}
# A Secret whose keys appear as files in /run/stemloop-access, such as a `client_secret_file`.
accessSecret: ""
# Mount the cluster's CA and a service account token in /run/kubernetes, for an issuer that is the API server.
mountKubernetesCredentials: false

tls:
  enabled: false
  # With tls.crt, tls.key and ca.crt, as cert-manager writes them. By default the chart generates them, and upgrades keep them.
  existingSecret: ""

coordinator:
  # More than one needs store.url. One is active, and the others take over when it fails.
  replicas: 1
  # The s3:// and https:// prefixes that the Experiment resources of every team may read.
  allowSources: []
  service: {type: ClusterIP, port: 7470, annotations: {}}
  resources:
    requests: {cpu: 250m, memory: 512Mi}
  # Such as STEMLOOP_MLFLOW, or STEMLOOP_WEBHOOKS from a Secret.
  env: []
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}

# The Experiment resource, its controller and its admission webhook. They are cluster-wide: enable them in one release.
controller:
  enabled: false
  # `helm uninstall` keeps the definition, and thereby the resources.
  installCrd: true
  resources:
    requests: {cpu: 50m, memory: 128Mi}
  env: []
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}

# Each is a Deployment, and a `resources.pool` for experiments. Omitted keys come from poolDefaults.
pools:
  cpu: {}

poolDefaults:
  enabled: true
  replicas: 2
  # GPUs in each pod, with a worker for each.
  gpus: 0
  # Per pod. For cpu or memory with neither a request nor a limit here, a GPU pod requests 4 cores and 8Gi per GPU,
  # and a CPU pod 1 core and 3Gi. A CPU worker has a thread for each core that it requests.
  resources: {}
  sharedMemory: 1Gi
  # A worker saves its checkpoint within 25 s.
  terminationGracePeriodSeconds: 40
  runtimeClassName: ""
  env: []
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  # It requires KEDA, and overrides `replicas`.
  autoscaling: {enabled: false, minReplicas: 0, maxReplicas: 8, cooldownSeconds: 300}

# `stemloop serve`. Its pods read models through the coordinator, with the viewer token.
serving:
  enabled: false
  # An alias such as rna@production, which must exist, or any other reference that the coordinator resolves.
  model: builtin:general
  replicas: 2
  # Use the worker-cpu image, which an exported network requires, instead of the small coordinator image.
  libtorch: false
  # Use one GPU per pod, and the worker-cuda image.
  gpu: false
  # Such as --max-queue-bases=100000.
  extraArgs: []
  # A terminating pod accepts requests for this long, until every proxy has removed it.
  shutdownDelaySeconds: 5
  service: {type: ClusterIP, port: 8000, annotations: {}}
  # They are valid only for the inference server, and the coordinator's tokens are not valid for it.
  tokens:
    # Each name gets a random secret, which upgrades keep. So does `metrics`, for the ServiceMonitor.
    names: [client]
    # A Secret with the server's token file as `tokens`, and the secret of one viewer token as `metrics`.
    existingSecret: ""
  tls:
    # Like tls.existingSecret, for the name of the serving Service.
    existingSecret: ""
  # A HorizontalPodAutoscaler, which overrides `replicas`.
  autoscaling:
    enabled: false
    minReplicas: 2
    maxReplicas: 8
    metrics:
      - {type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 70}}}
  # The server has a thread for each core that it requests.
  resources:
    requests: {cpu: 2, memory: 2Gi}
  runtimeClassName: ""
  env: []
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}

networkPolicy:
  # libtorch's collectives have no authentication, so only this release's workers may reach a worker.
  enabled: true
  # Who else may reach the coordinator, as NetworkPolicy peers. By default anyone may, with a token.
  # A non-empty list must include KEDA, Prometheus and the ingress controller if they are used: see ci/gpu-values.yaml.
  clients: []
  # Likewise for the inference server. A non-empty list must include Prometheus if it is used.
  servingClients: []

ingress:
  enabled: false
  className: ""
  host: ""
  # For gRPC, the controller must speak HTTP/2 to the coordinator. Each has its own annotation for that.
  annotations: {}
  tlsSecret: ""

serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}

retraining:
  enabled: false
  schedule: "0 2 * * *"
  timeZone: Etc/UTC
  # The experiment's YAML, as from --set-file. Its sources are s3:// or https:// URLs.
  experiment: ""
  resources:
    requests: {cpu: 500m, memory: 1Gi}
  env: []
