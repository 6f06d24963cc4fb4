{{- if .Values.networkPolicy.enabled }}
{{- $values := .Values.networkPolicy }}
{{- $ingress := $values.ingress }}
{{- /* A rule with an empty `from` lets everyone in, so it is left out instead. */}}
{{- with $values.metricsFrom }}
{{- $ingress = append $ingress (dict "from" . "ports" (list (dict "port" $.Values.adminPort))) }}
{{- end }}
{{- if eq .Values.mode "standalone" }}
{{- $test := dict "podSelector" (dict "matchLabels" (dict "umcp-test" (include "umcp.fullname" .))) }}
{{- $ingress = append $ingress (dict "from" (append $values.agentsFrom $test) "ports" (list (dict "port" .Values.port))) }}
{{- end }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "umcp.metadata" (list . "" dict) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "umcp.podLabels" . | nindent 6 }}
  policyTypes: [Ingress{{ if $values.egress }}, Egress{{ end }}]
  ingress:
    {{- toYaml $ingress | nindent 4 }}
  {{- with $values.egress }}
  egress:
    - ports: [{ port: 53, protocol: UDP }, { port: 53, protocol: TCP }]
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
