apiVersion: v2
name: my-agent
description: A chart of your own, which gets its umcp sidecar from the named templates
version: 0.1.0
dependencies:
  - name: umcp
    version: 0.1.0
    repository: file://../../umcp
