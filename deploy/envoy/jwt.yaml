# Envoy as a reverse proxy for an MCP server, with the subject of a verified JWT as the caller. It calls
# toolcap's forward-auth API. Run toolcap with jwt-rules.yaml.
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
                # The default of 5 minutes would abort a slow call after it was allowed.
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
                  - name: envoy.filters.http.jwt_authn
                    typed_config:
                      '@type': type.googleapis.com/envoy.extensions.filters.http.jwt_authn.v3.JwtAuthentication
                      providers:
                        issuer:
                          # Replace these three with your issuer's. Use remote_jwks for keys that rotate.
                          issuer: https://issuer.example
                          audiences: [https://tools.example]
                          local_jwks: { filename: jwks.json }
                          require_expiration: true
                          # Rejects a token without a subject, which would have no caller.
                          subjects: { safe_regex: { regex: '.+' } }
                          payload_in_metadata: claims
                      rules:
                        - match: { prefix: / }
                          requires: { provider_name: issuer }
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
                            - key: x-toolcap-caller
                              value: '%DYNAMIC_METADATA(envoy.filters.http.jwt_authn:claims:sub)%'
                        authorization_response:
                          allowed_client_headers_on_success:
                            patterns: [{ exact: ratelimit }, { exact: ratelimit-policy }]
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
                        # Revision 2026-07-28 uses only POST. ext-authz.yaml also has routes for browsers.
                        - match:
                            path: /mcp
                            headers:
                              - { name: ':method', string_match: { exact: POST } }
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
