{{/* Short enough for any pool's name to follow it. */}}
{{- define "stemloop.name" -}}
{{- $name := ternary .Release.Name (printf "%s-stemloop" .Release.Name) (contains "stemloop" .Release.Name) -}}
{{- if gt (len $name) 34 }}{{ printf "%s-%s" (trunc 25 $name) (sha256sum $name | trunc 8) }}{{ else }}{{ $name }}{{ end -}}
{{- end }}

{{/* Takes the root and a component. */}}
{{- define "stemloop.selector" -}}
app.kubernetes.io/name: stemloop
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* Takes the root, a component, and what follows the release's name. */}}
{{- define "stemloop.metadata" -}}
{{- $root := first . -}}
name: {{ include "stemloop.name" $root }}{{ last . }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "stemloop.selector" (initial .) | nindent 2 }}
  app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ $root.Release.Service }}
{{- end }}

{{- define "stemloop.tokenSecret" -}}
{{ .Values.tokens.existingSecret | default (printf "%s-tokens" (include "stemloop.name" .)) }}
{{- end }}

{{- define "stemloop.tlsSecret" -}}
{{ .Values.tls.existingSecret | default (printf "%s-tls" (include "stemloop.name" .)) }}
{{- end }}

{{- define "stemloop.servingTokenSecret" -}}
{{ .Values.serving.tokens.existingSecret | default (printf "%s-serving-tokens" (include "stemloop.name" .)) }}
{{- end }}

{{- define "stemloop.servingTlsSecret" -}}
{{ .Values.serving.tls.existingSecret | default (printf "%s-serving-tls" (include "stemloop.name" .)) }}
{{- end }}

{{- define "stemloop.host" -}}
{{ include "stemloop.name" . }}.{{ .Release.Namespace }}.svc
{{- end }}

{{- define "stemloop.url" -}}
{{ ternary "https" "http" .Values.tls.enabled }}://{{ include "stemloop.host" . }}:{{ .Values.coordinator.service.port }}
{{- end }}

{{/* The enabled pools by name, with their defaults filled in, as YAML. */}}
{{- define "stemloop.pools" -}}
{{- $pools := dict -}}
{{- range $name, $own := .Values.pools }}
  {{- $pool := mergeOverwrite (deepCopy $.Values.poolDefaults) (deepCopy $own) }}
  {{- if $pool.enabled }}{{ $_ := set $pools $name $pool }}{{ end }}
{{- end }}
{{- toYaml $pools }}
{{- end }}

{{/* The `resources` of a pool's container, as JSON. Takes the pool. */}}
{{- define "stemloop.workerResources" -}}
{{- $resources := deepCopy (.resources | default dict) -}}
{{- $requests := dict "cpu" 1 "memory" "3Gi" -}}
{{- if .gpus }}
  {{- $requests = dict "cpu" (mul 4 .gpus) "memory" (printf "%dGi" (mul 8 .gpus)) }}
  {{- $resources = mergeOverwrite $resources (dict "limits" (dict "nvidia.com/gpu" .gpus)) }}
{{- end }}
{{- /* A default request could exceed the pool's limit. Without one, Kubernetes requests the limit. */ -}}
{{- range $name, $_ := $resources.limits }}{{ $_ := unset $requests $name }}{{ end }}
{{- toJson (mergeOverwrite (dict "requests" $requests) $resources) }}
{{- end }}

{{/* What every pod has, at the restricted Pod Security level. Takes the root, values that may place it, and
optionally a service account for calling the Kubernetes API. */}}
{{- define "stemloop.pod" -}}
{{- $root := first . -}}
{{- $apiAccount := slice . 2 | first -}}
serviceAccountName: {{ $apiAccount | default $root.Values.serviceAccount.name | default (include "stemloop.name" $root) }}
automountServiceAccountToken: {{ not (empty $apiAccount) }}
# Kubernetes would otherwise set STEMLOOP_* variables of its own.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- with $root.Values.image.pullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- range $key, $value := pick (index . 1) "nodeSelector" "tolerations" "affinity" "runtimeClassName" }}
{{- if $value }}
{{ $key }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}

{{/* What every container has. Takes the root and an image. */}}
{{- define "stemloop.container" -}}
{{- $root := first . -}}
image: {{ printf "%s/%s:%s" $root.Values.image.repository (last .) ($root.Values.image.tag | default $root.Chart.AppVersion) | quote }}
imagePullPolicy: {{ $root.Values.image.pullPolicy }}
command: [stemloop]
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* Entries of `env`. */}}
{{- define "stemloop.s3Env" -}}
{{- with .Values.store.s3 }}
{{- if .endpoint }}
- {name: AWS_ENDPOINT_URL, value: {{ quote .endpoint }}}
{{- end }}
{{- if .region }}
- {name: AWS_REGION, value: {{ quote .region }}}
{{- end }}
{{- if .instanceCredentials }}
- {name: STEMLOOP_S3_INSTANCE_CREDENTIALS, value: "true"}
{{- end }}
{{- $secret := .existingSecret }}
{{- range $key := ternary (list) (list "AWS_ACCESS_KEY_ID" "AWS_SECRET_ACCESS_KEY") (empty $secret) }}
- name: {{ $key }}
  valueFrom: {secretKeyRef: {name: {{ quote $secret }}, key: {{ $key }}}}
{{- end }}
{{- end }}
{{- end }}

{{/* Entries of `env` for a pod that calls the coordinator. */}}
{{- define "stemloop.clientEnv" -}}
- {name: STEMLOOP_COORDINATOR, value: {{ include "stemloop.url" . | quote }}}
- {name: STEMLOOP_TOKEN_FILE, value: /run/stemloop/token}
{{- if .Values.tls.enabled }}
- {name: STEMLOOP_CA, value: /run/stemloop/ca.crt}
{{- end }}
{{- end }}

{{/* Entries of `volumes`. Takes the root and a token's name. As a file, the token follows a rotation. */}}
{{- define "stemloop.clientVolumes" -}}
{{- $root := first . -}}
- {name: tmp, emptyDir: {}}
- name: credentials
  projected:
    sources:
      - secret: {name: {{ include "stemloop.tokenSecret" $root }}, items: [{key: {{ last . }}, path: token}]}
      {{- if $root.Values.tls.enabled }}
      - secret: {name: {{ include "stemloop.tlsSecret" $root }}, items: [{key: ca.crt, path: ca.crt}]}
      {{- end }}
{{- end }}

{{/* Entries of `volumeMounts`. */}}
{{- define "stemloop.mounts" -}}
- {name: credentials, mountPath: /run/stemloop, readOnly: true}
- {name: tmp, mountPath: /tmp}
{{- end }}
