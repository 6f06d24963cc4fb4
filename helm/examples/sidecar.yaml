# Your agent with umcp beside it. First make the Secret; each of its keys joins the pool:
#   kubectl create secret generic search-keys --from-literal=first=KEY --from-literal=second=KEY
agent:
  container:
    image: my-agent:1.0

secrets: [search-keys]

config:
  categories:
    web:
      providers:
        - name: search
          url: https://search.example.com/mcp
          headers:
            Authorization: { dir: /run/secrets/search-keys, prefix: "Bearer " }

test:
  tool: web_search_search
  arguments: { query: kubernetes }
