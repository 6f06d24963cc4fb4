{{/* Names, labels and addresses, and the checks that the values schema cannot express. */}}

{{- define "umcp.fullname" -}}
{{- $name := contains "umcp" .Release.Name | ternary .Release.Name (printf "%s-umcp" .Release.Name) -}}
{{- .Values.fullnameOverride | default $name | trunc 52 | trimSuffix "-" -}}
{{- end }}

{{- define "umcp.labels" -}}
app.kubernetes.io/name: umcp
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Takes (list $ suffix moreLabels). */}}
{{- define "umcp.metadata" -}}
{{- $root := first . -}}
name: {{ print (include "umcp.fullname" $root) (index . 1) | quote }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- merge (include "umcp.labels" $root | fromYaml) (last .) | toYaml | nindent 2 }}
{{- end }}

{{/* A variable's value or an argument in which Kubernetes expands no $(NAME). */}}
{{- define "umcp.literal" -}}
{{- replace "$" "$$" . | quote -}}
{{- end }}

{{/* Not empty when there is no config, and the demo runs. */}}
{{- define "umcp.demo" -}}
{{- if not (or .Values.config .Values.existingConfigMap) }}true{{ end -}}
{{- end }}

{{- define "umcp.url" -}}
{{- $service := printf "%s.%s.svc" (include "umcp.fullname" .) .Release.Namespace -}}
http://{{ eq .Values.mode "standalone" | ternary $service "127.0.0.1" }}:{{ .Values.port }}{{ .Values.path }}
{{- end }}

{{/* The Secret with the agents' tokens; empty when they need none. */}}
{{- define "umcp.authSecret" -}}
{{- if and (eq .Values.mode "standalone") .Values.standalone.auth.enabled -}}
{{- .Values.standalone.auth.existingSecret | default (printf "%s-auth" (include "umcp.fullname" .)) -}}
{{- end -}}
{{- end }}

{{/* The call that shows umcp working, as JSON; its name is empty when none is known. */}}
{{- define "umcp.sampleCall" -}}
{{- if and (include "umcp.demo" .) (not .Values.test.tool) -}}
{"name": "demo_notes_echo", "arguments": {"text": "Hello from Kubernetes"}}
{{- else -}}
{{- dict "name" .Values.test.tool "arguments" .Values.test.arguments | toJson -}}
{{- end -}}
{{- end }}

{{- define "umcp.check" -}}
{{- $v := .Values -}}
{{- $owned := dict "server.transport" "mode" "server.host" "mode" "server.port" "port" "server.path" "path" "server.drainTimeout" "drainSeconds" "admin.host" "listenAddress" "admin.port" "adminPort" -}}
{{- if eq $v.mode "standalone" -}}
  {{- $owned = merge $owned (dict "server.auth" "standalone.auth" "server.allowedHosts" "standalone.allowedHosts" "server.shutdownDelay" "standalone.shutdownDelaySeconds") -}}
{{- end -}}
{{- range $path, $value := $owned -}}
  {{- $keys := splitList "." $path -}}
  {{- if hasKey (get $v.config (first $keys) | default dict) (last $keys) -}}
    {{- fail (printf "config.%s is set by the chart: use the value `%s`" $path $value) -}}
  {{- end -}}
{{- end -}}
{{- $taken := dict -}}
{{- range print (include "umcp.settings" .) "\n" (include "umcp.tracing" .) | fromYamlArray }}{{ $_ := set $taken .name true }}{{ end -}}
{{- range $v.env -}}
  {{- if hasKey $taken .name }}{{ fail (printf "env: %s is set by the chart, from its other values" .name) }}{{ end -}}
{{- end -}}
{{- range $v.agent.container.env -}}
  {{- if eq .name "UMCP_URL" }}{{ fail "agent.container.env: UMCP_URL is set by the chart" }}{{ end -}}
{{- end -}}
{{- if and $v.existingConfigMap (or $v.config $v.lock) -}}
  {{- fail "existingConfigMap takes the place of config and lock: set one or the other" -}}
{{- end -}}
{{- if and $v.lock (not $v.config) }}{{ fail "lock needs a config" }}{{ end -}}
{{- if eq (int $v.port) (int $v.adminPort) }}{{ fail "adminPort must differ from port" }}{{ end -}}
{{- if gt (int $v.standalone.autoscaling.minReplicas) (int $v.standalone.autoscaling.maxReplicas) -}}
  {{- fail "standalone.autoscaling.minReplicas must not exceed maxReplicas" -}}
{{- end -}}
{{- end }}
