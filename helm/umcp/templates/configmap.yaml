{{- if .Values.config }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "umcp.metadata" (list . "" dict) | nindent 2 }}
data:
  {{- $config := deepCopy .Values.config }}
  {{- with .Values.lock }}
  {{- $_ := set $config "lockFile" "umcp.lock" }}
  umcp.lock: {{ quote . }}
  {{- end }}
  {{- /* Helm's YAML drops blank lines at the end and breaks lines at U+0085, U+2028 and U+2029. JSON is YAML too. */}}
  {{- if regexMatch `\\n\\n"|\\u202[89]|\x{85}` (toJson $config) }}
  umcp.yaml: {{ toPrettyJson $config | quote }}
  {{- else }}
  umcp.yaml: |
    {{- toYaml $config | nindent 4 }}
  {{- end }}
{{- end }}
