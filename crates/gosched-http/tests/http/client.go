// Go's client, for clients.rs. It prints what it gets from the server at the URL, over HTTP/1.1 and then HTTP/2.
package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"time"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func text(response *http.Response) string {
	defer response.Body.Close()
	return string(must(io.ReadAll(response.Body)))
}

func try(url string, protocols http.Protocols) {
	client := http.Client{Transport: &http.Transport{Protocols: &protocols, ExpectContinueTimeout: time.Second}}
	fmt.Println("version:", text(must(client.Get(url+"/version"))))

	large := strings.Repeat("0123456", 1<<19)
	upload := must(http.NewRequest("PUT", url+"/echo", strings.NewReader(large)))
	upload.Header.Set("Expect", "100-continue")
	fmt.Println("echo:", text(must(client.Do(upload))) == large)

	signed := must(http.NewRequest("PUT", url+"/trailers", io.MultiReader(strings.NewReader("hi"))))
	signed.Header.Set("TE", "trailers")
	signed.Trailer = http.Header{"Sum": {"7"}}
	response := must(client.Do(signed))
	body := text(response)
	fmt.Println("trailers:", body, response.Trailer.Get("Sum"))

	broken, err := client.Get(url + "/fail")
	if err == nil {
		_, err = io.ReadAll(broken.Body)
	}
	fmt.Println("broken:", err != nil)

	ctx, cancel := context.WithCancel(context.Background())
	must(client.Do(must(http.NewRequestWithContext(ctx, "GET", url+"/hold", nil))))
	cancel()
	fmt.Println("left:", text(must(client.Get(url+"/left"))))
}

func main() {
	var first, second http.Protocols
	first.SetHTTP1(true)
	second.SetHTTP2(true)
	second.SetUnencryptedHTTP2(true)
	try(os.Args[1], first)
	try(os.Args[1], second)
}
