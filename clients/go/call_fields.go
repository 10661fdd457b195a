package toolcap

// Derives a call's caller and tool from a request, so that a client cannot vary them to evade a limit.

import (
	"cmp"
	"net/http"
	"net/netip"
	"reflect"
	"strings"
)

var (
	globalNetwork = netip.MustParsePrefix("2000::/3")
	// 6to4 gives each IPv4 address a /48.
	sixToFourNetwork    = netip.MustParsePrefix("2002::/16")
	redirectHandlerType = reflect.TypeOf(http.RedirectHandler("/", http.StatusFound))
)

// formatCaller drops the port of an IP address. It replaces a global IPv6 address with its network, because
// one host can use any address in it.
func formatCaller(caller string) string {
	if caller == "" || caller == "@" { // The peer of a Unix socket.
		return "unknown"
	}
	if !strings.Contains(caller, ":") {
		return caller
	}
	addressAndPort, err := netip.ParseAddrPort(caller)
	address := addressAndPort.Addr()
	if err != nil {
		if address, err = netip.ParseAddr(strings.Trim(caller, "[]")); err != nil {
			return caller
		}
	}
	switch address = address.Unmap().WithZone(""); {
	case sixToFourNetwork.Contains(address):
		return netip.PrefixFrom(address, 48).Masked().String()
	case globalNetwork.Contains(address):
		return netip.PrefixFrom(address, 64).Masked().String()
	default:
		return address.String()
	}
}

// findPattern returns the ServeMux pattern that request matches, or "".
func findPattern(handler http.Handler, request *http.Request) string {
	pattern := request.Pattern
	for {
		mux, isMux := handler.(*http.ServeMux)
		if !isMux {
			return pattern
		}
		handler, pattern = mux.Handler(request)
		// The pattern of a ServeMux's own redirect can be the request's path.
		if reflect.TypeOf(handler) == redirectHandlerType {
			return ""
		}
	}
}

// formatTool returns a name such as "GET /items/{id}". HEAD is named GET, because it runs the GET handler.
func formatTool(method, pattern string) string {
	switch method {
	case "GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "QUERY":
	case "HEAD":
		method = "GET"
	default:
		method = "OTHER"
	}
	// A pattern can start with a method and a host.
	pathIndex := strings.IndexByte(pattern, '/')
	if pathIndex < 0 {
		return method + " (unmatched)"
	}
	route := pattern[pathIndex:]
	if strings.HasSuffix(route, "/") { // The pattern matches a subtree.
		route += "*"
	}
	return method + " " + cmp.Or(strings.TrimSuffix(route, "/{$}"), "/")
}
