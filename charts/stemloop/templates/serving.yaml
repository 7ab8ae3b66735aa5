{{- if .Values.serving.enabled }}
{{- $serving := .Values.serving }}
{{- $image := ternary "worker-cuda" (ternary "worker-cpu" "coordinator" $serving.libtorch) $serving.gpu }}
{{- $resources := deepCopy $serving.resources }}
{{- if $serving.gpu }}{{ $resources = mergeOverwrite $resources (dict "limits" (dict "nvidia.com/gpu" 1)) }}{{ end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "stemloop.metadata" (list . "serving" "-serving") | nindent 2 }}
spec:
  {{- if not $serving.autoscaling.enabled }}
  replicas: {{ $serving.replicas }}
  {{- end }}
  strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}
  selector:
    matchLabels:
      {{- include "stemloop.selector" (list . "serving") | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "stemloop.selector" (list . "serving") | nindent 8 }}
      annotations: {{ toJson $serving.podAnnotations }}
    spec:
      {{- include "stemloop.pod" (list . $serving) | nindent 6 }}
      # The shutdown delay, and then up to 60 s for unfinished requests.
      terminationGracePeriodSeconds: {{ add $serving.shutdownDelaySeconds 65 }}
      containers:
        - name: serving
          {{- include "stemloop.container" (list . $image) | nindent 10 }}
          args: {{ concat (list "serve" (printf "--shutdown-delay=%d" (int $serving.shutdownDelaySeconds))) $serving.extraArgs | toJson }}
          env:
            {{- include "stemloop.clientEnv" . | nindent 12 }}
            - {name: STEMLOOP_MODEL, value: {{ quote $serving.model }}}
            - {name: STEMLOOP_LISTEN, value: "[::]:8000"}
            - {name: STEMLOOP_LOG_FORMAT, value: json}
            - {name: STEMLOOP_DEVICE, value: {{ ternary "cuda" "cpu" $serving.gpu }}}
            - {name: STEMLOOP_THREADS, valueFrom: {resourceFieldRef: {resource: requests.cpu, divisor: "1"}}}
            - {name: STEMLOOP_TOKENS, value: /run/stemloop-serving/tokens}
            {{- if .Values.tls.enabled }}
            - {name: STEMLOOP_TLS_CERT, value: /run/stemloop-serving/tls.crt}
            - {name: STEMLOOP_TLS_KEY, value: /run/stemloop-serving/tls.key}
            {{- end }}
            {{- range $serving.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: http, containerPort: 8000}
          {{- $scheme := ternary "HTTPS" "HTTP" .Values.tls.enabled }}
          {{- $live := dict "path" "/v2/health/live" "port" "http" "scheme" $scheme | toJson }}
          {{- $ready := dict "path" "/v2/health/ready" "port" "http" "scheme" $scheme | toJson }}
          startupProbe: {httpGet: {{ $ready }}, periodSeconds: 1, failureThreshold: 300}
          readinessProbe: {httpGet: {{ $ready }}, periodSeconds: 5, timeoutSeconds: 5}
          livenessProbe: {httpGet: {{ $live }}, periodSeconds: 10, timeoutSeconds: 5, failureThreshold: 6}
          resources: {{ toJson $resources }}
          volumeMounts:
            {{- include "stemloop.mounts" . | nindent 12 }}
            - {name: server-credentials, mountPath: /run/stemloop-serving, readOnly: true}
      volumes:
        {{- include "stemloop.clientVolumes" (list . "viewer") | nindent 8 }}
        - name: server-credentials
          projected:
            sources:
              - secret: {name: {{ include "stemloop.servingTokenSecret" . }}, items: [{key: tokens, path: tokens}]}
              {{- if .Values.tls.enabled }}
              - secret:
                  name: {{ include "stemloop.servingTlsSecret" . }}
                  items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}]
              {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "stemloop.metadata" (list . "serving" "-serving") | nindent 2 }}
  annotations: {{ toJson $serving.service.annotations }}
spec:
  type: {{ $serving.service.type }}
  selector:
    {{- include "stemloop.selector" (list . "serving") | nindent 4 }}
  ports:
    - name: http
      port: {{ $serving.service.port }}
      targetPort: http
      appProtocol: {{ ternary "https" "http" .Values.tls.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "stemloop.metadata" (list . "serving" "-serving") | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "stemloop.selector" (list . "serving") | nindent 6 }}
{{- if $serving.autoscaling.enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "stemloop.metadata" (list . "serving" "-serving") | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "stemloop.name" . }}-serving}
  minReplicas: {{ $serving.autoscaling.minReplicas }}
  maxReplicas: {{ $serving.autoscaling.maxReplicas }}
  metrics: {{ toJson $serving.autoscaling.metrics }}
{{- end }}
{{- end }}
