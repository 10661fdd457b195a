// Command middleware is the test application on net/http. test/system/middleware/apps.ts describes its routes
// and options.
package main

import (
	"context"
	"encoding/json"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"sync/atomic"
	"time"

	toolcap "github.com/toolcap/toolcap/clients/go"
)

func requireValue[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func buildMux() *http.ServeMux {
	sendText := func(writer http.ResponseWriter, _ *http.Request) { io.WriteString(writer, "handled") }
	mux, teams := http.NewServeMux(), http.NewServeMux()
	for _, pattern := range []string{"GET /{$}", "GET /items/{id}", "GET /slot", "POST /login"} {
		mux.HandleFunc(pattern, sendText)
	}
	teams.HandleFunc("GET /teams/{team}/members/{id}", sendText)
	mux.Handle("/teams/", teams)
	var releaseStream atomic.Value
	mux.HandleFunc("GET /stream", func(writer http.ResponseWriter, request *http.Request) {
		ctx, cancel := context.WithCancel(request.Context())
		releaseStream.Store(cancel)
		io.WriteString(writer, "first")
		writer.(http.Flusher).Flush()
		<-ctx.Done()
		io.WriteString(writer, "last")
	})
	mux.HandleFunc("GET /release", func(http.ResponseWriter, *http.Request) { releaseStream.Load().(context.CancelFunc)() })
	mux.HandleFunc("GET /fail", func(http.ResponseWriter, *http.Request) { panic("the handler failed") })
	return mux
}

func recoverPanics(next http.Handler) http.Handler {
	return http.HandlerFunc(func(writer http.ResponseWriter, request *http.Request) {
		defer func() {
			if recover() != nil {
				writer.WriteHeader(http.StatusInternalServerError)
			}
		}()
		next.ServeHTTP(writer, request)
	})
}

func main() {
	var configs []struct{ Address, Token, OnUnreachable string }
	requireValue(0, json.Unmarshal([]byte(os.Args[1]), &configs))
	options := toolcap.MiddlewareOptions{
		Caller: func(request *http.Request) string { return request.Header.Get("X-User") },
		Describe: func(request *http.Request, call *toolcap.Call) {
			if description := request.Header.Get("X-Description"); description != "" {
				requireValue(0, json.Unmarshal([]byte(description), call))
			}
		},
		Skip: func(request *http.Request) bool { return request.Header.Get("X-Skip") != "" },
	}
	var ports []int
	for _, config := range configs {
		client := requireValue(toolcap.NewClient(config.Address, toolcap.Options{
			Token: config.Token, AllowWhenUnreachable: config.OnUnreachable == "allow", Timeout: 20 * time.Second,
		}))
		listener := requireValue(net.Listen("tcp", "127.0.0.1:0"))
		ports = append(ports, listener.Addr().(*net.TCPAddr).Port)
		options.Mux = buildMux()
		go http.Serve(listener, recoverPanics(client.Middleware(http.AllowQuerySemicolons(options.Mux), options)))
	}
	requireValue(0, json.NewEncoder(os.Stdout).Encode(ports))
	select {}
}
