// The web workloads on net/http. It is a program of its own, so that the other rows do not link it.
package main

import (
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"runtime"
	"strconv"
	"time"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func text(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "text/plain")
	io.WriteString(w, "Hello, world\n")
}

func message(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	w.Write(must(json.Marshal(struct {
		Message string `json:"message"`
	}{"Hello, world"})))
}

func main() {
	if len(os.Args) != 4 {
		log.Fatal("usage: PROG WORKLOAD PROCS N")
	}
	runtime.GOMAXPROCS(must(strconv.Atoi(os.Args[2])))
	time.AfterFunc(time.Duration(must(strconv.Atoi(os.Args[3])))*time.Second, func() { os.Exit(0) })

	http.HandleFunc("/{$}", text)
	http.HandleFunc("/json", message)
	http.HandleFunc("/block", func(w http.ResponseWriter, r *http.Request) {
		time.Sleep(20 * time.Millisecond)
		text(w, r)
	})

	listener := must(net.Listen("tcp4", "127.0.0.1:0"))
	fmt.Printf(`{"port":%d}`+"\n", listener.Addr().(*net.TCPAddr).Port)
	if pem := os.Getenv("WEB_PEM"); os.Args[1] == "web_tls" {
		log.Fatal(http.ServeTLS(listener, nil, pem, pem))
	}
	log.Fatal(http.Serve(listener, nil))
}
