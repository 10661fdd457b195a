# The dynamic configuration for traefik.yaml. Traefik expands this file as a Go template, comments included.
# List your plain HTTP tools here: {{ $tools := list "search" }}
http:
  routers:
    # {{ range $tools }}
    'tool-{{ . }}':
      rule: 'Path(`/tools/{{ . }}`)'
      middlewares: ['name-{{ . }}', toolcap]
      service: tools
    # {{ end }}

    # A CORS preflight is not charged. It goes to /tools/, because a tool may run on any method.
    preflight:
      rule: PathPrefix(`/tools/`) && Method(`OPTIONS`)
      priority: 10000
      middlewares: [no-body, preflight-path]
      service: tools

    # An MCP tool call is a request body, so these requests are not charged.
    mcp-uncharged:
      rule: Path(`/mcp`) && (Method(`OPTIONS`) || Method(`GET`) || Method(`HEAD`) || Method(`DELETE`))
      priority: 10000
      middlewares: [no-body]
      service: tools

    mcp:
      rule: Path(`/mcp`)
      middlewares: [mcp-headers, toolcap]
      service: tools

  middlewares:
    toolcap:
      chain: { middlewares: [gateway-headers, forward-auth] }
    forward-auth:
      forwardAuth:
        address: http://127.0.0.1:8080/v1/forward-auth
        # Traefik then sets X-Forwarded-For, the caller in rules.yaml, to the client's address.
        trustForwardHeader: false
        # List only headers that a middleware sets or removes. The client controls any other.
        authRequestHeaders: [X-Toolcap-Tool, X-Toolcap-Plan, Mcp-Method, Mcp-Name]
        maxResponseBodySize: 65536
    gateway-headers:
      headers:
        # An empty value removes a header. A WebSocket would carry calls that toolcap does not check.
        customRequestHeaders: { X-Toolcap-Plan: free, Upgrade: '' }

    # {{ range $tools }}
    'name-{{ . }}':
      headers:
        customRequestHeaders: { X-Toolcap-Tool: '{{ . }}', Mcp-Method: '', Mcp-Name: '' }
    # {{ end }}

    # From this revision on, an MCP server must reject a body that does not match Mcp-Method and Mcp-Name.
    # A server of revision 2025-06-18 or later rejects an unsupported revision.
    mcp-headers:
      headers:
        customRequestHeaders: { X-Toolcap-Tool: '', MCP-Protocol-Version: '2026-07-28' }

    no-body:
      chain: { middlewares: [gateway-headers, body-limit] }
    # 0 means no limit.
    body-limit:
      buffering: { maxRequestBodyBytes: 1 }
    preflight-path:
      replacePath: { path: /tools/ }

  services:
    tools:
      loadBalancer:
        servers: [{ url: 'http://127.0.0.1:3000' }]
