{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "stemloop.metadata" (list . "coordinator" "") | nindent 2 }}
    {{- with .Values.serviceMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  # Sets job="stemloop", which examples/alerts.yml selects. The default is the Service's name.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "stemloop.selector" (list . "coordinator") | nindent 6 }}
  endpoints:
    - port: api
      interval: {{ .Values.serviceMonitor.interval }}
      authorization:
        credentials: {name: {{ include "stemloop.tokenSecret" . }}, key: viewer}
      {{- if .Values.tls.enabled }}
      scheme: https
      tlsConfig:
        serverName: {{ include "stemloop.host" . }}
        ca: {secret: {name: {{ include "stemloop.tlsSecret" . }}, key: ca.crt}}
      {{- end }}
{{- if .Values.serving.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "stemloop.metadata" (list . "serving" "-serving") | nindent 2 }}
    {{- with .Values.serviceMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "stemloop.selector" (list . "serving") | nindent 6 }}
  endpoints:
    - port: http
      interval: {{ .Values.serviceMonitor.interval }}
      authorization:
        credentials: {name: {{ include "stemloop.servingTokenSecret" . }}, key: metrics}
      {{- if .Values.tls.enabled }}
      scheme: https
      tlsConfig:
        serverName: {{ include "stemloop.name" . }}-serving.{{ .Release.Namespace }}.svc
        ca: {secret: {name: {{ include "stemloop.servingTlsSecret" . }}, key: ca.crt}}
      {{- end }}
{{- end }}
{{- end }}
