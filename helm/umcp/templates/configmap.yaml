{{- if .Values.config }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "umcp.metadata" (list . "" dict) | nindent 2 }}
data:
  {{- $config := deepCopy .Values.config }}
  {{- with .Values.lock }}
  {{- $_ := set $config "lockFile" "umcp.lock" }}
  umcp.lock: {{ toJson . }}
  {{- end }}
  umcp.yaml: |
    {{- toYaml $config | nindent 4 }}
{{- end }}
