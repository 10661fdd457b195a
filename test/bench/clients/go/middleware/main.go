// Command middleware serves GET /items/{id}, and prints its address. Its arguments are the limiter's name and
// toolcap's address. The X-User header is the caller.
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"

	toolcap "github.com/toolcap/toolcap/clients/go"
)

func main() {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /items/{id}", func(writer http.ResponseWriter, request *http.Request) {
		json.NewEncoder(writer).Encode(map[string]string{"item": request.PathValue("id")})
	})
	var handler http.Handler = mux
	if os.Args[1] == "toolcap" {
		client, err := toolcap.NewClient(os.Args[2], toolcap.Options{})
		if err != nil {
			log.Fatal(err)
		}
		getUser := func(request *http.Request) string { return request.Header.Get("X-User") }
		handler = client.Middleware(mux, toolcap.MiddlewareOptions{Caller: getUser})
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(listener.Addr())
	log.Fatal(http.Serve(listener, handler))
}
