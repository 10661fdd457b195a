package toolcap

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/http"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// MiddlewareOptions configure [Client.Middleware]. Every field is optional.
type MiddlewareOptions struct {
	// Caller returns the authenticated caller. Without one, the caller is the IP address in RemoteAddr.
	Caller func(*http.Request) string
	// Describe sets the Cost, Attributes and Amounts of call, or replaces its Tool.
	Describe func(request *http.Request, call *Call)
	// Skip returns true for a request that is not limited, such as a health check.
	Skip func(*http.Request) bool
	// Mux names the routes. Set it if other middleware is between this one and the ServeMux.
	Mux *http.ServeMux
}

// Middleware returns a handler that decides each request, and passes the allowed ones to next. A call holds
// its slots until next returns or panics.
//
// The tool is the method and the route, such as "GET /items/{id}". To find the route, next must be a
// ServeMux or be registered in one, or options.Mux must be set. With another router, set the tool in Describe.
func (c *Client) Middleware(next http.Handler, options MiddlewareOptions) http.Handler {
	router := next
	if options.Mux != nil {
		router = options.Mux
	}
	return http.HandlerFunc(func(writer http.ResponseWriter, request *http.Request) {
		if options.Skip != nil && options.Skip(request) {
			next.ServeHTTP(writer, request)
			return
		}
		call := options.buildCall(request, findPattern(router, request))
		if call.DryRun {
			c.writeError(writer, errors.New("Describe must not set DryRun, because the request would not be charged"))
			return
		}
		decision, err := c.runCall(request.Context(), call, 0, func(_ context.Context, lease *Lease) error {
			maps.Copy(writer.Header(), lease.Decision.Headers())
			// The request keeps its own context, so that a lost lease does not interrupt the response.
			next.ServeHTTP(writer, request)
			return nil
		})
		switch {
		case err == nil:
		case errors.Is(err, ErrRefused):
			maps.Copy(writer.Header(), decision.Headers())
			writeProblem(writer, buildRefusalProblem(decision))
		case status.Code(err) == codes.InvalidArgument:
			writeProblem(writer, problem{Title: "The call is malformed", Detail: status.Convert(err).Message()})
		case request.Context().Err() != nil:
			writer.WriteHeader(http.StatusServiceUnavailable)
		default:
			c.writeError(writer, err)
		}
	})
}

func (options MiddlewareOptions) buildCall(request *http.Request, pattern string) Call {
	var caller string
	if options.Caller != nil {
		caller = options.Caller(request)
	}
	call := Call{Caller: formatCaller(cmp.Or(caller, request.RemoteAddr)), Tool: formatTool(request.Method, pattern)}
	// An invalid header must not make the call malformed.
	if traceparent := request.Header.Get("Traceparent"); validateShortString(traceparent) == "" {
		call.Traceparent = traceparent
	}
	if options.Describe != nil {
		options.Describe(request, &call)
	}
	return call
}

// writeError logs err, and does not reveal it to the HTTP client.
func (c *Client) writeError(writer http.ResponseWriter, err error) {
	c.options.Logger.Error("toolcap: cannot decide a request", "error", err)
	http.Error(writer, http.StatusText(http.StatusInternalServerError), http.StatusInternalServerError)
}
