{{- if .Values.controller.enabled }}
{{- $own := .Values.controller }}
{{- $name := printf "%s-controller" (include "stemloop.name" .) }}
{{- /* Cluster-wide objects have the namespace in their name. */}}
{{- $globalName := printf "%s-%s" $name .Release.Namespace }}
{{- $metadata := include "stemloop.metadata" (list . "controller" "-controller") }}
{{- $labels := (fromYaml $metadata).labels }}
{{- if $own.installCrd }}
{{- $crd := .Files.Get "files/experiment-crd.json" | fromJson }}
{{- $_ := set $crd.metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
{{ toYaml $crd }}
{{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- $metadata | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ $globalName }}, labels: {{ toJson $labels }}}
rules:
  - {apiGroups: [stemloop.dev], resources: [experiments], verbs: [list, watch, patch]}
  - {apiGroups: [stemloop.dev], resources: [experiments/status], verbs: [update]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [{{ $globalName }}]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: {{ $globalName }}, labels: {{ toJson $labels }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $globalName }}}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}]
{{- range $role, $verbs := dict "view" (list "get" "list" "watch") "edit" (list "create" "update" "patch" "delete" "deletecollection") }}
---
# It extends Kubernetes' own role of that name.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $globalName }}-{{ $role }}
  labels: {{ merge (dict (printf "rbac.authorization.k8s.io/aggregate-to-%s" $role) "true") $labels | toJson }}
rules:
  - {apiGroups: [stemloop.dev], resources: [experiments], verbs: {{ toJson $verbs }}}
{{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: {{ $globalName }}, labels: {{ toJson $labels }}}
webhooks:
  - name: experiments.stemloop.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    # While the controller is down, the schema still applies, and the status later reports any other error.
    failurePolicy: Ignore
    timeoutSeconds: 10
    rules:
      - {apiGroups: [stemloop.dev], apiVersions: [v1alpha1], resources: [experiments], operations: [CREATE, UPDATE]}
    # The controller writes `caBundle`.
    clientConfig:
      service: {name: {{ $name }}, namespace: {{ quote .Release.Namespace }}, path: /validate, port: 9443}
---
apiVersion: v1
kind: Service
metadata:
  {{- $metadata | nindent 2 }}
spec:
  selector:
    {{- include "stemloop.selector" (list . "controller") | nindent 4 }}
  ports: [{name: webhook, port: 9443, targetPort: webhook}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- $metadata | nindent 2 }}
spec:
  # Each process has its own webhook certificate.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "stemloop.selector" (list . "controller") | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "stemloop.selector" (list . "controller") | nindent 8 }}
      annotations: {{ toJson $own.podAnnotations }}
    spec:
      {{- include "stemloop.pod" (list . $own $name) | nindent 6 }}
      containers:
        - name: controller
          {{- include "stemloop.container" (list . "coordinator") | nindent 10 }}
          args:
            - kubernetes
            - controller
            - --webhook-configuration={{ $globalName }}
            - --webhook-host={{ $name }}.{{ .Release.Namespace }}.svc
          env:
            - {name: STEMLOOP_LOG_FORMAT, value: json}
            {{- include "stemloop.clientEnv" . | nindent 12 }}
            {{- range $own.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: webhook, containerPort: 9443}
          readinessProbe: {tcpSocket: {port: webhook}, periodSeconds: 5}
          resources: {{ toJson $own.resources }}
          volumeMounts:
            {{- include "stemloop.mounts" . | nindent 12 }}
      volumes:
        {{- include "stemloop.clientVolumes" (list . "controller") | nindent 8 }}
{{- end }}
