{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "stemloop.metadata" (list . "worker" "-workers") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "stemloop.selector" (list . "worker") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              {{- include "stemloop.selector" (list . "worker") | nindent 14 }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "stemloop.metadata" (list . "coordinator" "-coordinator") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "stemloop.selector" (list . "coordinator") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: api}]
      {{- with .Values.networkPolicy.clients }}
      from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: stemloop, app.kubernetes.io/instance: {{ quote $.Release.Name }}}
        {{- toYaml . | nindent 8 }}
      {{- end }}
{{- if .Values.serving.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "stemloop.metadata" (list . "serving" "-serving") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "stemloop.selector" (list . "serving") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: http}]
      {{- with .Values.networkPolicy.servingClients }}
      from: {{ toJson . }}
      {{- end }}
{{- end }}
{{- end }}
