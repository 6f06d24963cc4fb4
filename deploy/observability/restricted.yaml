# What the restricted Pod Security level asks of each pod.
- op: add
  path: /spec/template/spec/securityContext
  value: { runAsNonRoot: true, runAsUser: 65534, seccompProfile: { type: RuntimeDefault } }
- op: add
  path: /spec/template/spec/containers/0/securityContext
  value: { allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
