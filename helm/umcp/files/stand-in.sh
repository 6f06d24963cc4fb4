#!/bin/sh
# Stands in for an agent: sends one traced request to $UMCP_URL every ten seconds, and prints the answer.
trap 'exit 0' TERM
version=2026-07-28
random() { head -c "$1" /dev/urandom | od -An -tx1 | tr -d ' \n'; }

while :; do
  meta="\"traceparent\":\"00-$(random 16)-$(random 8)-01\""
  meta="$meta,\"io.modelcontextprotocol/protocolVersion\":\"$version\",\"io.modelcontextprotocol/clientCapabilities\":{}"
  wget -q -O - "$UMCP_URL" \
    --header "Content-Type: application/json" --header "Accept: application/json, text/event-stream" \
    --header "MCP-Protocol-Version: $version" --header "Mcp-Method: $METHOD" ${TOOL:+--header "Mcp-Name: $TOOL"} \
    --post-data "{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"$METHOD\",\"params\":{${CALL:+$CALL,}\"_meta\":{$meta}}}"
  echo
  sleep 10 &
  wait
done
