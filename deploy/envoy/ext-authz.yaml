# Envoy as a reverse proxy for a tool server. It requests a decision for each call from toolcap's
# forward-auth API. Run toolcap with rules.yaml. A request that matches no route gets a 404.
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
                # Without this, a client can set its own address through X-Forwarded-For.
                use_remote_address: true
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
                http_filters:
                  - name: envoy.filters.http.ext_authz
                    typed_config:
                      '@type': type.googleapis.com/envoy.extensions.filters.http.ext_authz.v3.ExtAuthz
                      # Envoy treats toolcap's 503 as an error, so failure_mode_allow must stay off.
                      status_on_error: { code: ServiceUnavailable }
                      # Do not add an X-Toolcap- header or an alias here: the client could then set it.
                      allowed_headers:
                        patterns: [{ exact: mcp-method }, { exact: mcp-name }]
                      http_service:
                        server_uri: { uri: 'http://toolcap', cluster: toolcap, timeout: 1s }
                        path_prefix: /v1/forward-auth
                        authorization_request:
                          headers_to_add:
                            # Replace with the authenticated identity, as in jwt.yaml.
                            - { key: x-toolcap-caller, value: '%DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT%' }
                            - { key: x-toolcap-plan, value: free }
                            # Omitted for a route without a name. Mcp-Name is then the tool.
                            - { key: x-toolcap-tool, value: '%ROUTE_NAME%' }
                        authorization_response:
                          allowed_client_headers_on_success:
                            patterns: [{ exact: ratelimit }, { exact: ratelimit-policy }]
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
                            envoy.filters.http.ext_authz:
                              '@type': type.googleapis.com/envoy.extensions.filters.http.ext_authz.v3.ExtAuthzPerRoute
                              disabled: true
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
                            envoy.filters.http.ext_authz:
                              '@type': type.googleapis.com/envoy.extensions.filters.http.ext_authz.v3.ExtAuthzPerRoute
                              disabled: true
                            envoy.filters.http.buffer:
                              '@type': type.googleapis.com/envoy.extensions.filters.http.buffer.v3.BufferPerRoute
                              buffer: { max_request_bytes: 1 }
                          route:
                            cluster: tools
                            timeout: 0s

                        # Add a route like this for each plain HTTP tool. The route's name is the tool.
                        - name: search
                          match: { path: /tools/search }
                          route:
                            cluster: tools
                            timeout: 0s

                        # toolcap allows MCP methods other than tools/call without a charge.
                        - match: { path: /mcp }
                          route:
                            cluster: tools
                            timeout: 0s

  clusters:
    - name: toolcap
      connect_timeout: 1s
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          '@type': type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config: { http_protocol_options: {} }
          # Below toolcap's keep-alive timeout, so that no call is sent on a closing connection.
          common_http_protocol_options: { idle_timeout: 60s }
      load_assignment:
        cluster_name: toolcap
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: { address: 127.0.0.1, port_value: 8080 }

    - name: tools
      connect_timeout: 1s
      load_assignment:
        cluster_name: tools
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: { address: 127.0.0.1, port_value: 3000 }
