package main

import (
	"fmt"
	"net"
	"time"
)

func init() {
	once("http", 10, "s", func(seconds int) (float64, int) { return serve(seconds, answerRequests) })
}

var response = []byte("HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: 13\r\n\r\nHello, world\n")

// serve is the same small server as the Rust programs run. net/http does far more for each request.
func serve(seconds int, answer func(net.Conn)) (float64, int) {
	listener := must(net.Listen("tcp4", "127.0.0.1:0"))
	fmt.Printf(`{"port":%d}`+"\n", listener.Addr().(*net.TCPAddr).Port)
	go func() {
		for {
			go answer(must(listener.Accept()))
		}
	}()
	time.Sleep(time.Duration(seconds) * time.Second)
	return float64(seconds), 0
}

func answerRequests(c net.Conn) {
	defer c.Close()
	const blankLine = '\r'<<24 | '\n'<<16 | '\r'<<8 | '\n'
	buf, lastFourBytes := make([]byte, 4096), uint32(0)
	for {
		got, err := c.Read(buf)
		if err != nil {
			return
		}
		for _, b := range buf[:got] {
			if lastFourBytes = lastFourBytes<<8 | uint32(b); lastFourBytes == blankLine {
				if _, err := c.Write(response); err != nil {
					return
				}
			}
		}
	}
}
