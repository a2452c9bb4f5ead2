// The servers that the load generator drives. The twin of bench/src/wide/service.rs.

package main

import (
	"bytes"
	"context"
	"net"
	"strconv"
	"syscall"
	"time"
)

const requestTimeout = time.Minute

func init() {
	service := func(name string, read func(net.Conn, []byte) (int, error)) {
		once(name, 10, "s", func(seconds int) (float64, int) {
			return serve(seconds, func(c net.Conn) { doJobs(c, read) })
		})
	}
	service("service", net.Conn.Read)
	service("service_timeouts", func(c net.Conn, buf []byte) (int, error) {
		c.SetReadDeadline(time.Now().Add(requestTimeout))
		return c.Read(buf)
	})
	root, cancelRoot := context.WithCancel(context.Background())
	_ = cancelRoot
	service("service_root", func(c net.Conn, buf []byte) (int, error) {
		request, cancel := context.WithTimeout(root, requestTimeout)
		defer cancel()
		defer context.AfterFunc(request, func() { c.SetReadDeadline(time.Now()) })()
		return c.Read(buf)
	})
}

func doJobs(c net.Conn, read func(net.Conn, []byte) (int, error)) {
	defer c.Close()
	head, length := make([]byte, 256), 0
	for length < len(head) {
		got, err := read(c, head[length:])
		if err != nil {
			return
		}
		if length += got; bytes.HasSuffix(head[:length], []byte("\r\n\r\n")) {
			doJob(head[:length])
			length = 0
			if _, err := c.Write(response); err != nil {
				return
			}
		}
	}
}

func doJob(head []byte) {
	path, _, _ := bytes.Cut(bytes.TrimPrefix(head, []byte("GET /")), []byte(" "))
	name, number, found := bytes.Cut(path, []byte("/"))
	if !found {
		return
	}
	micros, _ := strconv.Atoi(string(number))
	switch string(name) {
	case "compute":
		churn(1, micros*microsecond)
	case "block", "marked":
		left := syscall.NsecToTimespec(1000 * int64(micros))
		for syscall.Nanosleep(&left, &left) == syscall.EINTR {
		}
	}
}
