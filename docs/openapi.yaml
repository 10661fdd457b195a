openapi: 3.1.0
info:
  title: toolcap
  version: v1
  description: Decides whether a caller may use a tool now. proto/toolcap/v1/limiter.proto defines each field.
servers:
  - url: http://127.0.0.1:8080
security:
  - {}
  - token: []

paths:
  /v1/should-allow:
    post:
      operationId: shouldAllow
      summary: Check every matching rule atomically, and charge all of them or none
      requestBody:
        required: true
        content:
          application/json:
            schema: { $ref: '#/components/schemas/Call' }
            example: { caller: ann, tool: search, cost: 2, attributes: { plan: pro }, reserve: true }
      responses:
        '200':
          description: The decision, which may be a refusal
          content:
            application/json:
              schema: { $ref: '#/components/schemas/Decision' }
        default: { $ref: '#/components/responses/Error' }

  /v1/should-allow-batch:
    post:
      operationId: shouldAllowBatch
      summary: Decide several calls, independently and in order
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                requests: { type: array, maxItems: 1000, items: { $ref: '#/components/schemas/Call' } }
            example: { requests: [{ caller: ann, tool: search }, { caller: bob, tool: export }] }
      responses:
        '200':
          description: One result for each call
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [results]
                properties:
                  results:
                    type: array
                    items:
                      oneOf:
                        - type: object
                          additionalProperties: false
                          required: [response]
                          properties:
                            response: { $ref: '#/components/schemas/Decision' }
                        - $ref: '#/components/schemas/Error'
        default: { $ref: '#/components/responses/Error' }

  /v1/settle:
    post:
      operationId: settle
      summary: Release a call's slots and correct its costs, at most once
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [receipt]
              properties:
                receipt: { type: string }
                cost: { $ref: '#/components/schemas/Units' }
                amounts: { $ref: '#/components/schemas/Amounts' }
                traceparent: { type: string }
            example: { receipt: from-the-decision, cost: 1 }
      responses:
        '200': { $ref: '#/components/responses/Applied' }
        default: { $ref: '#/components/responses/Error' }

  /v1/renew:
    post:
      operationId: renew
      summary: Restart the leases of a receipt and its slots
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [receipt]
              properties:
                receipt: { type: string }
            example: { receipt: from-the-decision }
      responses:
        '200': { $ref: '#/components/responses/Applied' }
        default: { $ref: '#/components/responses/Error' }

  /v1/forward-auth:
    get:
      operationId: forwardAuth
      summary: Decide the call that a gateway describes in headers
      description: >-
        Accepts any method, and any path under this one. Also reads X-Toolcap-NAME for each declared attribute, and
        the rules' aliases.
      parameters:
        - { in: header, name: X-Toolcap-Caller, schema: { type: string }, example: ann }
        - { in: header, name: X-Toolcap-Tool, schema: { type: string }, example: search }
        - { in: header, name: Mcp-Method, schema: { type: string }, example: tools/call }
        - { in: header, name: Mcp-Name, schema: { type: string }, example: search }
        - in: header
          name: X-Toolcap-Cost
          description: Read only with --forward-auth-cost
          schema: { $ref: '#/components/schemas/Units' }
          example: 1
      responses:
        '200':
          description: Allowed
          headers:
            RateLimit: { schema: { type: string } }
            RateLimit-Policy: { schema: { type: string } }
        '429':
          description: Refused or malformed. --forward-auth-status sets another status.
          headers:
            Retry-After: { description: Omitted if a retry cannot succeed, schema: { type: integer } }
            RateLimit: { schema: { type: string } }
            RateLimit-Policy: { schema: { type: string } }
            X-Toolcap-Detail: { description: The problem's detail, schema: { type: string } }
            X-Toolcap-Problem:
              description: The body as ASCII JSON. Sent if --forward-auth-status is 401 or 403.
              schema: { type: string }
            X-Toolcap-Status:
              description: 503 for a store failure, if --forward-auth-status is 401 or 403
              schema: { type: integer }
          content:
            application/problem+json:
              schema: { $ref: '#/components/schemas/Problem' }
        '503':
          description: Refused because the store is unavailable
          headers:
            Retry-After: { schema: { type: integer } }
          content:
            application/problem+json:
              schema: { $ref: '#/components/schemas/Problem' }
        default: { $ref: '#/components/responses/Error' }

  /v1/admin/rules:
    get:
      operationId: listRules
      summary: List the rules loaded on this replica
      security: [{ adminToken: [] }]
      responses:
        '200':
          description: The rules, in file order
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [rules]
                properties:
                  rules: { type: array, items: { $ref: '#/components/schemas/RuleSummary' } }
        default: { $ref: '#/components/responses/Error' }

  /v1/admin/usage:
    post:
      operationId: getUsage
      summary: Report the usage of a caller or tenant under each rule
      security: [{ adminToken: [] }]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                caller: { type: string }
                tool: { type: string }
                attributes: { $ref: '#/components/schemas/Attributes' }
            example: { caller: ann }
      responses:
        '200':
          description: The usage for each rule and subject
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [usages, skippedRules]
                properties:
                  usages: { type: array, items: { $ref: '#/components/schemas/Usage' } }
                  skippedRules: { type: array, items: { type: string } }
                  incomplete: { type: boolean }
                  blocks: { type: array, items: { $ref: '#/components/schemas/Block' } }
                  unenforcedRules: { type: array, items: { type: string } }
        default: { $ref: '#/components/responses/Error' }

  /v1/admin/reset:
    post:
      operationId: reset
      summary: Reset the usage of one subject, or of many, to 0
      security: [{ adminToken: [] }]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                caller: { type: string }
                tool: { type: string }
                attributes: { $ref: '#/components/schemas/Attributes' }
                rule: { type: string }
                allSubjects: { type: boolean }
                note: { type: string }
            example: { caller: ann }
      responses:
        '200':
          description: The rules that were reset
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [rules]
                properties:
                  rules: { type: array, items: { type: string } }
                  subjectCount: { $ref: '#/components/schemas/Whole' }
        default: { $ref: '#/components/responses/Error' }

  /v1/admin/list-usage:
    post:
      operationId: listUsage
      summary: List a rule's subjects, highest share of the limit first
      security: [{ adminToken: [] }]
      requestBody:
        required: true
        content:
          application/json:
            schema: { $ref: '#/components/schemas/RulePage' }
            example: { rule: exports }
      responses:
        '200':
          description: One page
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [usages, nextPageToken]
                properties:
                  usages: { type: array, items: { $ref: '#/components/schemas/Usage' } }
                  nextPageToken: { type: string }
        default: { $ref: '#/components/responses/Error' }

  /v1/admin/set-override:
    post:
      operationId: setOverride
      summary: Replace a rule's limit for one subject
      security: [{ adminToken: [] }]
      requestBody:
        required: true
        content:
          application/json:
            schema: { $ref: '#/components/schemas/NewOverride' }
            example: { rule: exports, attributes: { plan: pro }, limit: 9 }
      responses:
        '200':
          description: The override
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [override]
                properties:
                  override: { $ref: '#/components/schemas/Override' }
        default: { $ref: '#/components/responses/Error' }

  /v1/admin/set-overrides:
    post:
      operationId: setOverrides
      summary: Set up to 1,000 overrides, or none if one is invalid
      security: [{ adminToken: [] }]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                overrides: { type: array, items: { $ref: '#/components/schemas/NewOverride' } }
                dryRun: { type: boolean }
            example: { overrides: [{ rule: exports, attributes: { plan: pro }, limit: 9 }] }
      responses:
        '200':
          description: The number that were new or different
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [changedCount]
                properties:
                  changedCount: { $ref: '#/components/schemas/Whole' }
        default: { $ref: '#/components/responses/Error' }

  /v1/admin/delete-override:
    post:
      operationId: deleteOverride
      summary: Delete an override
      security: [{ adminToken: [] }]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                caller: { type: string }
                tool: { type: string }
                attributes: { $ref: '#/components/schemas/Attributes' }
                rule: { type: string }
                note: { type: string }
            example: { rule: exports, attributes: { plan: pro } }
      responses:
        '200':
          description: Whether it existed
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [deleted]
                properties:
                  deleted: { type: boolean }
        default: { $ref: '#/components/responses/Error' }

  /v1/admin/list-overrides:
    post:
      operationId: listOverrides
      summary: List the overrides in force
      security: [{ adminToken: [] }]
      requestBody:
        required: true
        content:
          application/json:
            schema: { $ref: '#/components/schemas/RulePage' }
            example: {}
      responses:
        '200':
          description: One page
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [overrides, nextPageToken]
                properties:
                  overrides: { type: array, items: { $ref: '#/components/schemas/Override' } }
                  nextPageToken: { type: string }
        default: { $ref: '#/components/responses/Error' }

  /v1/admin/grant:
    post:
      operationId: grant
      summary: Give one subject extra units
      security: [{ adminToken: [] }]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                caller: { type: string }
                tool: { type: string }
                attributes: { $ref: '#/components/schemas/Attributes' }
                rule: { type: string }
                amount: { $ref: '#/components/schemas/Units' }
                requestId: { type: string }
                expiresAt: { type: string }
                note: { type: string }
            example: { rule: exports, attributes: { plan: pro }, amount: 5 }
      responses:
        '200':
          description: The grant
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [grant, replayed]
                properties:
                  grant: { $ref: '#/components/schemas/Grant' }
                  replayed: { type: boolean }
        default: { $ref: '#/components/responses/Error' }

  /v1/admin/revoke-grant:
    post:
      operationId: revokeGrant
      summary: Revoke a grant
      security: [{ adminToken: [] }]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                caller: { type: string }
                tool: { type: string }
                attributes: { $ref: '#/components/schemas/Attributes' }
                rule: { type: string }
                id: { type: string }
                note: { type: string }
            example: { rule: exports, attributes: { plan: pro }, id: mZ3kq0W1c8VbT5yHn2LxRg }
      responses:
        '200':
          description: Whether it was in force
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [revoked]
                properties:
                  revoked: { type: boolean }
        default: { $ref: '#/components/responses/Error' }

  /v1/admin/list-grants:
    post:
      operationId: listGrants
      summary: List the grants in force
      security: [{ adminToken: [] }]
      requestBody:
        required: true
        content:
          application/json:
            schema: { $ref: '#/components/schemas/RulePage' }
            example: {}
      responses:
        '200':
          description: One page
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [grants, nextPageToken]
                properties:
                  grants: { type: array, items: { $ref: '#/components/schemas/Grant' } }
                  nextPageToken: { type: string }
        default: { $ref: '#/components/responses/Error' }

  /v1/admin/block:
    post:
      operationId: block
      summary: Refuse every call that has all the given fields
      security: [{ adminToken: [] }]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                caller: { type: string }
                tool: { type: string }
                attributes: { $ref: '#/components/schemas/Attributes' }
                expiresAt: { type: string }
                note: { type: string }
            example: { caller: eve }
      responses:
        '200':
          description: The block
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [block]
                properties:
                  block: { $ref: '#/components/schemas/Block' }
        default: { $ref: '#/components/responses/Error' }

  /v1/admin/unblock:
    post:
      operationId: unblock
      summary: Delete a block
      security: [{ adminToken: [] }]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                caller: { type: string }
                tool: { type: string }
                attributes: { $ref: '#/components/schemas/Attributes' }
                note: { type: string }
            example: { caller: eve }
      responses:
        '200':
          description: Whether it existed
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [deleted]
                properties:
                  deleted: { type: boolean }
        default: { $ref: '#/components/responses/Error' }

  /v1/admin/list-blocks:
    post:
      operationId: listBlocks
      summary: List the blocks in force
      security: [{ adminToken: [] }]
      requestBody:
        required: true
        content:
          application/json:
            schema: { $ref: '#/components/schemas/Page' }
            example: {}
      responses:
        '200':
          description: One page
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [blocks, nextPageToken]
                properties:
                  blocks: { type: array, items: { $ref: '#/components/schemas/Block' } }
                  nextPageToken: { type: string }
        default: { $ref: '#/components/responses/Error' }

  /v1/admin/list-alerts:
    post:
      operationId: listAlerts
      summary: List the threshold alerts, newest first
      security: [{ adminToken: [] }]
      requestBody:
        required: true
        content:
          application/json:
            schema: { $ref: '#/components/schemas/Page' }
            example: {}
      responses:
        '200':
          description: One page
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [alerts, nextPageToken]
                properties:
                  alerts: { type: array, items: { $ref: '#/components/schemas/Alert' } }
                  nextPageToken: { type: string }
        default: { $ref: '#/components/responses/Error' }

  /v1/admin/list-audit-events:
    post:
      operationId: listAuditEvents
      summary: List the admin changes, newest first
      security: [{ adminToken: [] }]
      requestBody:
        required: true
        content:
          application/json:
            schema: { $ref: '#/components/schemas/Page' }
            example: {}
      responses:
        '200':
          description: One page
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [events, nextPageToken]
                properties:
                  events: { type: array, items: { $ref: '#/components/schemas/AuditEvent' } }
                  nextPageToken: { type: string }
        default: { $ref: '#/components/responses/Error' }

  /v1/admin/create-key:
    post:
      operationId: createKey
      summary: Create an API key for the proxy
      security: [{ adminToken: [] }]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [caller]
              properties:
                caller: { type: string }
                attributes: { $ref: '#/components/schemas/Attributes' }
                expiresAt: { type: string }
                note: { type: string }
            example: { caller: agent-7 }
      responses:
        '200':
          description: The key, which cannot be shown again
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [id, key]
                properties:
                  id: { type: string }
                  key: { type: string }
        default: { $ref: '#/components/responses/Error' }

  /v1/admin/list-keys:
    post:
      operationId: listKeys
      summary: List the valid API keys
      security: [{ adminToken: [] }]
      requestBody:
        required: true
        content:
          application/json:
            schema: { $ref: '#/components/schemas/Page' }
            example: {}
      responses:
        '200':
          description: One page
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [keys, nextPageToken]
                properties:
                  keys: { type: array, items: { $ref: '#/components/schemas/ApiKey' } }
                  nextPageToken: { type: string }
        default: { $ref: '#/components/responses/Error' }

  /v1/admin/list-spend:
    post:
      operationId: listSpend
      summary: List the LLM spend of each caller and model
      security: [{ adminToken: [] }]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                caller: { type: string }
                dayCount: { type: integer, minimum: 0, maximum: 62 }
                pageSize: { type: integer, minimum: 0 }
                pageToken: { type: string }
            example: { dayCount: 7 }
      responses:
        '200':
          description: One page
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [entries, days, nextPageToken]
                properties:
                  entries: { type: array, items: { $ref: '#/components/schemas/Spend' } }
                  days: { type: array, items: { $ref: '#/components/schemas/Spend' } }
                  nextPageToken: { type: string }
        default: { $ref: '#/components/responses/Error' }

  /v1/admin/revoke-key:
    post:
      operationId: revokeKey
      summary: Revoke an API key
      security: [{ adminToken: [] }]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [id]
              properties:
                id: { type: string }
                note: { type: string }
            example: { id: 5f2b8c1d9e0a4b37 }
      responses:
        '200':
          description: Whether it existed
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [revoked]
                properties:
                  revoked: { type: boolean }
        default: { $ref: '#/components/responses/Error' }

components:
  securitySchemes:
    token: { type: http, scheme: bearer, description: 'TOOLCAP_TOKEN, if the server has one' }
    adminToken: { type: http, scheme: bearer, description: TOOLCAP_ADMIN_TOKEN }

  responses:
    Applied:
      description: The field applied is false, and nothing changes, if the receipt is unknown, expired or already settled
      content:
        application/json:
          schema:
            type: object
            additionalProperties: false
            required: [applied]
            properties:
              applied: { type: boolean }
    Error:
      description: 400 for an invalid request, 503 while the store is unavailable. docs/api.md lists every status.
      content:
        application/json:
          schema: { $ref: '#/components/schemas/Error' }

  schemas:
    Units: { type: integer, format: int64, minimum: 0, maximum: 1000000000000 }
    Whole: { type: integer, format: int64, minimum: 0 }
    Attributes: { type: object, maxProperties: 32, additionalProperties: { type: string } }
    Amounts: { type: object, maxProperties: 32, additionalProperties: { $ref: '#/components/schemas/Units' } }
    Reason:
      type: string
      enum:
        [
          REASON_WITHIN_LIMITS,
          REASON_NO_RULE,
          REASON_OVER_LIMIT,
          REASON_NEVER_FITS,
          REASON_STORE_UNAVAILABLE,
          REASON_BLOCKED,
          REASON_INVALID_ARGUMENT,
        ]
    Call:
      type: object
      description: Each string is at most 1,024 bytes of UTF-8.
      additionalProperties: false
      required: [caller, tool]
      properties:
        caller: { type: string, minLength: 1 }
        tool: { type: string, minLength: 1 }
        cost: { $ref: '#/components/schemas/Units' }
        attributes: { $ref: '#/components/schemas/Attributes' }
        amounts: { $ref: '#/components/schemas/Amounts' }
        dryRun: { type: boolean }
        reserve: { type: boolean }
        requestId: { type: string }
        requireAmounts: { type: boolean }
        arguments: { type: [object, string], description: The tool's arguments or their JSON text. }
        traceparent: { type: string }
    Decision:
      type: object
      additionalProperties: false
      required:
        [
          allowed,
          reason,
          retryAfterMs,
          rule,
          limit,
          resetAfterMs,
          rules,
          degraded,
          replayed,
          receipt,
          renewWithinMs,
          costRecorded,
          waitsForSlot,
        ]
      properties:
        allowed: { type: boolean }
        reason: { $ref: '#/components/schemas/Reason' }
        retryAfterMs: { $ref: '#/components/schemas/Whole' }
        rule: { type: string }
        limit: { $ref: '#/components/schemas/Units' }
        remaining: { $ref: '#/components/schemas/Units' }
        resetAfterMs: { $ref: '#/components/schemas/Whole' }
        rules: { type: array, items: { $ref: '#/components/schemas/RuleStatus' } }
        degraded: { type: boolean }
        replayed: { type: boolean }
        receipt: { type: string }
        renewWithinMs: { $ref: '#/components/schemas/Whole' }
        costRecorded: { type: boolean }
        waitsForSlot: { type: boolean }
        message: { type: string }
    RuleStatus:
      type: object
      additionalProperties: false
      required: [name, allowed, shadow, limit, retryAfterMs, resetAfterMs, windowMs]
      properties:
        name: { type: string }
        allowed: { type: boolean }
        shadow: { type: boolean }
        limit: { $ref: '#/components/schemas/Units' }
        remaining: { $ref: '#/components/schemas/Units' }
        retryAfterMs: { $ref: '#/components/schemas/Whole' }
        resetAfterMs: { $ref: '#/components/schemas/Whole' }
        windowMs: { $ref: '#/components/schemas/Whole' }
        exactRemaining: { type: string }
        countsUsdMicros: { type: boolean }
    RuleSummary:
      type: object
      additionalProperties: false
      required: [name, algorithm, limit, capacity, window, per, counts, shadow, postpaid, onStoreFailure]
      properties:
        name: { type: string }
        algorithm: { type: string }
        limit: { $ref: '#/components/schemas/Units' }
        capacity: { $ref: '#/components/schemas/Units' }
        window: { type: string }
        per: { type: array, items: { type: string } }
        counts: { type: string }
        shadow: { type: boolean }
        postpaid: { type: boolean }
        onStoreFailure: { type: string, enum: [refuse, allow, local] }
    Usage:
      type: object
      additionalProperties: false
      required: [rule, subject, limit, used, remaining, resetAfterMs]
      properties:
        rule: { type: string }
        subject: { $ref: '#/components/schemas/Attributes' }
        limit: { $ref: '#/components/schemas/Units' }
        used: { $ref: '#/components/schemas/Whole' }
        remaining: { $ref: '#/components/schemas/Units' }
        resetAfterMs: { $ref: '#/components/schemas/Whole' }
        retryAfterMs: { $ref: '#/components/schemas/Whole' }
        allowed: { type: boolean }
        limitSource: { type: string, enum: [rule, file_override, override] }
        granted: { $ref: '#/components/schemas/Whole' }
        grantRemaining: { $ref: '#/components/schemas/Whole' }
        missingFields: { type: array, items: { type: string } }
        subjectDigest: { type: string }
        exactUsed: { type: string }
        exactRemaining: { type: string }
    Page:
      type: object
      additionalProperties: false
      properties:
        pageSize: { type: integer, minimum: 0 }
        pageToken: { type: string }
    Spend:
      type: object
      additionalProperties: false
      required: [caller, model, date, requestCount, inputTokens, outputTokens, usdMicros]
      properties:
        caller: { type: string }
        model: { type: string }
        date: { type: string }
        requestCount: { type: integer }
        inputTokens: { type: integer }
        outputTokens: { type: integer }
        usdMicros: { type: integer }
    RulePage:
      type: object
      additionalProperties: false
      properties:
        rule: { type: string }
        pageSize: { type: integer, minimum: 0 }
        pageToken: { type: string }
    NewOverride:
      type: object
      additionalProperties: false
      required: [rule, limit]
      properties:
        caller: { type: string }
        tool: { type: string }
        attributes: { $ref: '#/components/schemas/Attributes' }
        rule: { type: string }
        limit: { $ref: '#/components/schemas/Units' }
        burst: { $ref: '#/components/schemas/Units' }
        expiresAt: { type: string }
        note: { type: string }
    Override:
      type: object
      additionalProperties: false
      required: [rule, subject, limit, expiresAt, note]
      properties:
        rule: { type: string }
        subject: { $ref: '#/components/schemas/Attributes' }
        limit: { $ref: '#/components/schemas/Units' }
        burst: { $ref: '#/components/schemas/Units' }
        expiresAt: { type: string }
        note: { type: string }
    Grant:
      type: object
      additionalProperties: false
      required: [id, rule, subject, amount, remaining, expiresAt, note, requestId]
      properties:
        id: { type: string }
        rule: { type: string }
        subject: { $ref: '#/components/schemas/Attributes' }
        amount: { $ref: '#/components/schemas/Units' }
        remaining: { $ref: '#/components/schemas/Units' }
        expiresAt: { type: string }
        note: { type: string }
        requestId: { type: string }
    Block:
      type: object
      additionalProperties: false
      required: [subject, expiresAt, note]
      properties:
        subject: { $ref: '#/components/schemas/Attributes' }
        expiresAt: { type: string }
        note: { type: string }
    ApiKey:
      type: object
      additionalProperties: false
      required: [id, caller, attributes, createdAt, expiresAt, note]
      properties:
        id: { type: string }
        caller: { type: string }
        attributes: { $ref: '#/components/schemas/Attributes' }
        createdAt: { type: string }
        expiresAt: { type: string }
        note: { type: string }
    Alert:
      type: object
      additionalProperties: false
      required: [id, time, rule, subject, threshold, used, limit, resetAfterMs, deliveryState, attemptCount]
      properties:
        id: { type: string }
        time: { type: string }
        rule: { type: string }
        subject: { $ref: '#/components/schemas/Attributes' }
        subjectDigest: { type: string }
        threshold: { $ref: '#/components/schemas/Whole' }
        used: { $ref: '#/components/schemas/Whole' }
        limit: { $ref: '#/components/schemas/Whole' }
        resetAfterMs: { $ref: '#/components/schemas/Whole' }
        deliveryState: { enum: [DELIVERY_STATE_PENDING, DELIVERY_STATE_DELIVERED, DELIVERY_STATE_EXPIRED] }
        attemptCount: { $ref: '#/components/schemas/Whole' }
        lastError: { type: string }
    AuditEvent:
      type: object
      additionalProperties: false
      required: [time, action, rule, subject, note]
      properties:
        time: { type: string }
        action: { type: string }
        rule: { type: string }
        subject: { $ref: '#/components/schemas/Attributes' }
        oldValue: { $ref: '#/components/schemas/AuditValue' }
        newValue: { $ref: '#/components/schemas/AuditValue' }
        note: { type: string }
    AuditValue:
      type: object
      additionalProperties: false
      required: [expiresAt, note]
      properties:
        limit: { $ref: '#/components/schemas/Units' }
        burst: { $ref: '#/components/schemas/Units' }
        amount: { $ref: '#/components/schemas/Units' }
        used: { $ref: '#/components/schemas/Whole' }
        expiresAt: { type: string }
        note: { type: string }
    Problem:
      type: object
      description: A malformed call gets only the title and the detail.
      additionalProperties: false
      required: [title, detail]
      properties:
        type: { type: string }
        title: { type: string }
        detail: { type: string }
        violated-policies: { type: array, items: { type: string } }
        reason: { $ref: '#/components/schemas/Reason' }
        retryAfterMs: { $ref: '#/components/schemas/Whole' }
    Error:
      type: object
      additionalProperties: false
      required: [error]
      properties:
        error:
          type: object
          additionalProperties: false
          required: [code, message]
          properties:
            code: { type: integer, description: A gRPC status code }
            message: { type: string }
