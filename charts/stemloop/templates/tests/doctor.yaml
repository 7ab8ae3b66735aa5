{{- $workers := 0 }}
{{- range $pool := include "stemloop.pools" . | fromYaml }}
{{- $pods := ternary $pool.autoscaling.minReplicas $pool.replicas $pool.autoscaling.enabled }}
{{- $workers = add $workers (mul $pods (max 1 $pool.gpus)) }}
{{- end }}
apiVersion: v1
kind: Pod
metadata:
  {{- include "stemloop.metadata" (list . "test" "-doctor") | nindent 2 }}
  annotations: {helm.sh/hook: test}
spec:
  {{- include "stemloop.pod" (list . .Values.coordinator) | nindent 2 }}
  restartPolicy: Never
  containers:
    - name: doctor
      {{- include "stemloop.container" (list . "coordinator") | nindent 6 }}
      args: [doctor, --cluster, --expect-workers={{ $workers }}]
      env:
        {{- include "stemloop.clientEnv" . | nindent 8 }}
      resources:
        requests: {cpu: 50m, memory: 64Mi}
      volumeMounts:
        {{- include "stemloop.mounts" . | nindent 8 }}
  volumes:
    {{- include "stemloop.clientVolumes" (list . "ci") | nindent 4 }}
