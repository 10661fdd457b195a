# Envoy as a reverse proxy for a tool server. It requests a decision from toolcap for each call.
# Run toolcap with rules.yaml.
#
# Envoy drops a descriptor whose header is missing, and does not check a request without descriptors.
# Each route that reads a header therefore requires it. A request that matches no route gets a 404.
static_resources:
  listeners:
    - address:
        socket_address: { address: 127.0.0.1, port_value: 8000 }
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                '@type': type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: gateway
                # Without this, a client can set its own remote_address through X-Forwarded-For.
                use_remote_address: true
                # Keeps each request to toolcap well below the 2 MiB message limit.
                max_request_headers_kb: 60
                # The default of 5 minutes would abort a slow tool after it was charged.
                stream_idle_timeout: 86400s
                # Joins the values of a repeated header with commas. Otherwise toolcap could check one value,
                # and the tool server could read another.
                early_header_mutation_extensions:
                  - name: envoy.http.early_header_mutation.header_mutation
                    typed_config:
                      '@type': type.googleapis.com/envoy.extensions.http.early_header_mutation.header_mutation.v3.HeaderMutation
                      mutations:
                        - append:
                            header: { key: mcp-method, value: "%CEL(request.headers['mcp-method'])%" }
                            append_action: OVERWRITE_IF_EXISTS
                        - append:
                            header: { key: mcp-name, value: "%CEL(request.headers['mcp-name'])%" }
                            append_action: OVERWRITE_IF_EXISTS
                # RLS has one refusal code, so toolcap marks a refusal during a store failure with a header.
                local_reply_config:
                  mappers:
                    - status_code: 503
                      filter:
                        extension_filter:
                          name: envoy.access_loggers.extension_filters.cel
                          typed_config:
                            '@type': type.googleapis.com/envoy.extensions.access_loggers.filters.cel.v3.ExpressionFilter
                            expression: "'x-toolcap-status' in response.headers"
                http_filters:
                  - name: envoy.filters.http.ratelimit
                    typed_config:
                      '@type': type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
                      domain: tools
                      # By default Envoy allows the call on any error, or after a 20 ms timeout.
                      failure_mode_deny: true
                      timeout: 1s
                      rate_limit_service:
                        transport_api_version: V3
                        grpc_service:
                          envoy_grpc: { cluster_name: toolcap }
                  # Rejects a request body on the routes that enable this filter.
                  - name: envoy.filters.http.buffer
                    disabled: true
                    typed_config:
                      '@type': type.googleapis.com/envoy.extensions.filters.http.buffer.v3.Buffer
                      max_request_bytes: 1
                  - name: envoy.filters.http.router
                    typed_config:
                      '@type': type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
                route_config:
                  virtual_hosts:
                    - name: tools
                      domains: ['*']
                      # From this revision on, an MCP server must reject a body that does not match
                      # Mcp-Method and Mcp-Name. A server of revision 2025-06-18 or later rejects an
                      # unsupported revision.
                      request_headers_to_add:
                        - header: { key: mcp-protocol-version, value: '2026-07-28' }
                          append_action: OVERWRITE_IF_EXISTS_OR_ADD
                      routes:
                        # A CORS preflight is not charged. It goes to /tools/, because a tool may run on
                        # any method.
                        - match:
                            prefix: /tools/
                            headers:
                              - { name: ':method', string_match: { exact: OPTIONS } }
                          typed_per_filter_config:
                            envoy.filters.http.buffer:
                              '@type': type.googleapis.com/envoy.extensions.filters.http.buffer.v3.BufferPerRoute
                              buffer: { max_request_bytes: 1 }
                          route:
                            cluster: tools
                            regex_rewrite: { pattern: { regex: '^.*$' }, substitution: /tools/ }

                        # An MCP tool call is a request body, so these requests are not charged.
                        - match:
                            path: /mcp
                            headers:
                              - name: ':method'
                                string_match: { safe_regex: { regex: 'OPTIONS|GET|HEAD|DELETE' } }
                          typed_per_filter_config:
                            envoy.filters.http.buffer:
                              '@type': type.googleapis.com/envoy.extensions.filters.http.buffer.v3.BufferPerRoute
                              buffer: { max_request_bytes: 1 }
                          route:
                            cluster: tools
                            timeout: 0s

                        # Add a route like this for each plain HTTP tool.
                        - match: { path: /tools/search }
                          route:
                            cluster: tools
                            timeout: 0s
                            rate_limits:
                              - actions:
                                  # Replace with the authenticated identity, as in token-budget.yaml.
                                  - remote_address: {}
                                  - generic_key: { descriptor_key: plan, descriptor_value: free }
                                  - generic_key: { descriptor_key: tool, descriptor_value: search }

                        - match:
                            path: /mcp
                            headers:
                              - name: mcp-method
                                string_match: { exact: tools/call }
                              # Excludes a repeated header.
                              - name: mcp-name
                                string_match: { safe_regex: { regex: '[^,]+' } }
                          route:
                            cluster: tools
                            timeout: 0s
                            rate_limits:
                              - actions:
                                  - remote_address: {}
                                  - generic_key: { descriptor_key: plan, descriptor_value: free }
                                  - request_headers: { descriptor_key: tool, header_name: mcp-name }

                        # MCP methods other than tools/call, which are not rate limited.
                        - match:
                            path: /mcp
                            headers:
                              - name: mcp-method
                                string_match: { safe_regex: { regex: '[\w$./-]+' } }
                              - name: mcp-method
                                string_match: { exact: tools/call, ignore_case: true }
                                invert_match: true
                          route:
                            cluster: tools
                            timeout: 0s

  clusters:
    - name: toolcap
      connect_timeout: 1s
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          '@type': type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config:
            http2_protocol_options:
              # Envoy opens another connection above this number of calls, which lets it reach all --workers.
              max_concurrent_streams: 64
      load_assignment:
        cluster_name: toolcap
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: { address: 127.0.0.1, port_value: 50051 }

    - name: tools
      connect_timeout: 1s
      load_assignment:
        cluster_name: tools
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: { address: 127.0.0.1, port_value: 3000 }
