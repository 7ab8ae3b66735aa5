{{- $name := include "stemloop.name" . }}
{{- $own := .Values.coordinator }}
{{- $hasStandby := gt (int $own.replicas) 1 }}
{{- if and $hasStandby (not .Values.store.url) }}
{{- fail "coordinator.replicas above 1 needs store.url, since only one pod can mount the store's volume" }}
{{- end }}
{{- with .Values.access }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "stemloop.metadata" (list $ "coordinator" "-access") | nindent 2 }}
data:
  access.yaml: {{ toPrettyJson . | quote }}
---
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "stemloop.metadata" (list . "coordinator" "-coordinator") | nindent 2 }}
spec:
  replicas: {{ $own.replicas }}
  # Two versions must not take turns on one store.
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "stemloop.selector" (list . "coordinator") | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "stemloop.selector" (list . "coordinator") | nindent 8 }}
      annotations: {{ toJson $own.podAnnotations }}
    spec:
      {{- include "stemloop.pod" (list . $own) | nindent 6 }}
      {{- if $hasStandby }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "stemloop.selector" (list . "coordinator") | nindent 14 }}
      {{- end }}
      containers:
        - name: coordinator
          {{- include "stemloop.container" (list . "coordinator") | nindent 10 }}
          args: [coordinator]
          env:
            # It accepts IPv4 too: a new network namespace has net.ipv6.bindv6only=0, whatever the node has.
            - {name: STEMLOOP_LISTEN, value: "[::]:7470"}
            - {name: STEMLOOP_LOG_FORMAT, value: json}
            - {name: STEMLOOP_STORE, value: {{ .Values.store.url | default "/var/lib/stemloop/store" | quote }}}
            - {name: STEMLOOP_TOKENS, value: /run/stemloop/tokens}
            {{- if .Values.access }}
            - {name: STEMLOOP_ACCESS, value: /run/stemloop/access.yaml}
            {{- end }}
            {{- with $own.allowSources }}
            - {name: STEMLOOP_ALLOW_SOURCES, value: {{ join "," . | quote }}}
            {{- end }}
            {{- if $hasStandby }}
            - {name: STEMLOOP_STANDBY, value: "true"}
            - {name: STEMLOOP_ADVERTISE, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            {{- end }}
            {{- if .Values.tls.enabled }}
            - {name: STEMLOOP_TLS_CERT, value: /run/stemloop/tls.crt}
            - {name: STEMLOOP_TLS_KEY, value: /run/stemloop/tls.key}
            {{- end }}
            {{- include "stemloop.s3Env" . | nindent 12 }}
            {{- range $own.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: api, containerPort: 7470}
          {{- $health := dict "path" "/healthz" "port" "api" "scheme" (ternary "HTTPS" "HTTP" .Values.tls.enabled) | toJson }}
          startupProbe: {httpGet: {{ $health }}, periodSeconds: 1, failureThreshold: 300}
          readinessProbe: {httpGet: {{ $health }}, periodSeconds: 5, timeoutSeconds: 5}
          livenessProbe: {httpGet: {{ $health }}, periodSeconds: 10, timeoutSeconds: 5, failureThreshold: 6}
          resources: {{ toJson $own.resources }}
          volumeMounts:
            {{- include "stemloop.mounts" . | nindent 12 }}
            {{- if .Values.accessSecret }}
            - {name: access, mountPath: /run/stemloop-access, readOnly: true}
            {{- end }}
            {{- if .Values.mountKubernetesCredentials }}
            - {name: kubernetes, mountPath: /run/kubernetes, readOnly: true}
            {{- end }}
            {{- if not .Values.store.url }}
            - {name: store, mountPath: /var/lib/stemloop}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        - name: credentials
          projected:
            sources:
              - secret: {name: {{ include "stemloop.tokenSecret" . }}, items: [{key: tokens, path: tokens}]}
              {{- if .Values.access }}
              - configMap: {name: {{ $name }}-access}
              {{- end }}
              {{- if .Values.tls.enabled }}
              - secret:
                  name: {{ include "stemloop.tlsSecret" . }}
                  items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}]
              {{- end }}
        {{- with .Values.accessSecret }}
        - {name: access, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- if .Values.mountKubernetesCredentials }}
        - name: kubernetes
          projected:
            sources:
              - serviceAccountToken: {path: token}
              - configMap: {name: kube-root-ca.crt}
        {{- end }}
        {{- if not .Values.store.url }}
        - name: store
          persistentVolumeClaim: {claimName: {{ .Values.store.volume.existingClaim | default (printf "%s-store" $name) }}}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "stemloop.metadata" (list . "coordinator" "") | nindent 2 }}
  annotations: {{ toJson $own.service.annotations }}
spec:
  type: {{ $own.service.type }}
  selector:
    {{- include "stemloop.selector" (list . "coordinator") | nindent 4 }}
  ports:
    - name: api
      port: {{ $own.service.port }}
      targetPort: api
      appProtocol: {{ ternary "https" "kubernetes.io/h2c" .Values.tls.enabled }}
{{- if $hasStandby }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "stemloop.metadata" (list . "coordinator" "-coordinator") | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "stemloop.selector" (list . "coordinator") | nindent 6 }}
{{- end }}
