{{/* The Secrets that the chart must provide, as a JSON list of arguments for `stemloop kubernetes secrets`. */}}
{{- define "stemloop.secretSpecs" -}}
{{- $name := include "stemloop.name" . }}
{{- $specs := list }}
{{- $services := list }}
{{- if not .Values.tokens.existingSecret }}
  {{- $roles := merge (deepCopy .Values.tokens.roles) (ternary (dict "controller" "controller") (dict) .Values.controller.enabled) }}
  {{- $specs = append $specs (dict "name" (include "stemloop.tokenSecret" .) "content" (dict "tokens" $roles)) }}
{{- end }}
{{- if and .Values.serving.enabled (not .Values.serving.tokens.existingSecret) }}
  {{- $roles := dict "metrics" "viewer" }}
  {{- range .Values.serving.tokens.names }}{{ $_ := set $roles . "viewer" }}{{ end }}
  {{- $specs = append $specs (dict "name" (include "stemloop.servingTokenSecret" .) "content" (dict "tokens" $roles)) }}
{{- end }}
{{- if and .Values.tls.enabled (not .Values.tls.existingSecret) }}{{ $services = append $services $name }}{{ end }}
{{- if and .Values.tls.enabled .Values.serving.enabled (not .Values.serving.tls.existingSecret) }}
  {{- $services = append $services (printf "%s-serving" $name) }}
{{- end }}
{{- range $services }}
  {{- $host := printf "%s.%s.svc" . $.Release.Namespace }}
  {{- $hosts := list $host (printf "%s.cluster.local" $host) . "localhost" "127.0.0.1" }}
  {{- $specs = append $specs (dict "name" (printf "%s-tls" .) "content" (dict "certificate" $hosts)) }}
{{- end }}
{{- toJson $specs }}
{{- end }}

{{/* Takes the root and an annotation's weight. Argo CD runs such a hook before each sync. */}}
{{- define "stemloop.secretHookMetadata" -}}
{{ include "stemloop.metadata" (list (first .) "secrets" "-secrets") }}
annotations:
  helm.sh/hook: pre-install,pre-upgrade
  helm.sh/hook-weight: {{ last . | quote }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}

{{- $name := include "stemloop.name" . }}
{{- $specs := include "stemloop.secretSpecs" . | fromJsonArray }}
{{- /* Listing gives an empty result only to a tool that renders without a cluster. */}}
{{- $isConnected := lookup "v1" "Secret" .Release.Namespace "" }}

{{- if $isConnected }}
{{- range $specs }}
{{- $existing := (lookup "v1" "Secret" $.Release.Namespace .name).data | default dict }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- $suffix := trimPrefix $name .name }}
  {{- include "stemloop.metadata" (list $ (ternary "serving" "coordinator" (hasPrefix "-serving" $suffix)) $suffix) | nindent 2 }}
{{- with .content.tokens }}
data:
  {{- $file := "" }}
  {{- range $tokenName, $role := . }}
  {{- $secret := get $existing $tokenName | b64dec | default (randAlphaNum 43) }}
  {{- $file = printf "%s%s %s %s\n" $file $tokenName $role $secret }}
  {{ quote $tokenName }}: {{ b64enc $secret }}
  {{- end }}
  tokens: {{ b64enc $file }}
{{- end }}
{{- with .content.certificate }}
{{- if not $existing }}
{{- $authority := genCA "stemloop" 3650 }}
{{- $own := genSignedCert (index . 2) (list (last .)) (initial .) 3650 $authority }}
{{- $existing = dict "ca.crt" (b64enc $authority.Cert) "tls.crt" (b64enc $own.Cert) "tls.key" (b64enc $own.Key) }}
{{- end }}
type: kubernetes.io/tls
data: {{ toJson $existing }}
{{- end }}
{{- end }}

{{- else if $specs }}
{{- /* Values that were generated here would differ in each rendering, so a Job generates them in the cluster. */}}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "stemloop.secretHookMetadata" (list . -1) | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "stemloop.secretHookMetadata" (list . -1) | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, update]
    resourceNames:
      {{- range $specs }}
      - {{ .name }}
      {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "stemloop.secretHookMetadata" (list . -1) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-secrets}
subjects: [{kind: ServiceAccount, name: {{ $name }}-secrets, namespace: {{ quote .Release.Namespace }}}]
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "stemloop.secretHookMetadata" (list . 0) | nindent 2 }}
spec:
  # A Job is immutable, so `kubectl apply` can replace it only after it is deleted.
  ttlSecondsAfterFinished: 60
  template:
    metadata:
      labels:
        {{- include "stemloop.selector" (list . "secrets") | nindent 8 }}
    spec:
      restartPolicy: Never
      {{- include "stemloop.pod" (list . .Values.coordinator (printf "%s-secrets" $name)) | nindent 6 }}
      containers:
        - name: secrets
          {{- include "stemloop.container" (list . "coordinator") | nindent 10 }}
          args:
            - kubernetes
            - secrets
            - --namespace={{ .Release.Namespace }}
            {{- range $specs }}
            - {{ toJson . | quote }}
            {{- end }}
          resources:
            requests: {cpu: 10m, memory: 64Mi}
{{- end }}
