apiVersion: v2
name: umcp
description: One MCP endpoint for an AI agent, as a native sidecar or a shared Deployment
type: application
version: 0.1.0
appVersion: 0.1.0
# From 1.29 on, native sidecars are on by default.
kubeVersion: ">=1.29.0-0"
keywords: [mcp, sidecar, agent, opentelemetry]
