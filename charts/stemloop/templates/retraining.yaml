{{- if .Values.retraining.enabled }}
{{- $own := .Values.retraining }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "stemloop.metadata" (list . "retraining" "-retraining") | nindent 2 }}
data:
  retraining.yaml: {{ toJson $own.experiment }}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  {{- include "stemloop.metadata" (list . "retraining" "-retraining") | nindent 2 }}
spec:
  schedule: {{ quote $own.schedule }}
  timeZone: {{ quote $own.timeZone }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      # Submitting again joins the run. A failed stage, a bad experiment or a failed gate would only fail again.
      backoffLimit: 3
      podFailurePolicy:
        rules: [{action: FailJob, onExitCodes: {operator: In, values: [1, 2, 3]}}]
      template:
        metadata:
          labels:
            {{- include "stemloop.selector" (list . "retraining") | nindent 12 }}
        spec:
          {{- include "stemloop.pod" (list . .Values.coordinator) | nindent 10 }}
          restartPolicy: Never
          containers:
            - name: submit
              {{- include "stemloop.container" (list . "coordinator") | nindent 14 }}
              args: [submit, --wait, /run/experiment/retraining.yaml]
              env:
                {{- include "stemloop.clientEnv" . | nindent 16 }}
                {{- include "stemloop.s3Env" . | nindent 16 }}
                {{- range $own.env }}
                - {{ toJson . }}
                {{- end }}
              resources: {{ toJson $own.resources }}
              volumeMounts:
                {{- include "stemloop.mounts" . | nindent 16 }}
                - {name: experiment, mountPath: /run/experiment, readOnly: true}
          volumes:
            {{- include "stemloop.clientVolumes" (list . "ci") | nindent 12 }}
            - {name: experiment, configMap: {name: {{ include "stemloop.name" . }}-retraining}}
{{- end }}
