// Other uses of channels. The twin of bench/src/wide/messages.rs.

package main

import (
	"reflect"
	"runtime"
	"time"
)

func init() {
	repeated("big_256", 200_000, "ns/msg", big[[32]int])
	repeated("big_4k", 100_000, "ns/msg", big[[512]int])
	repeated("replies", 1, "ns/call", replies)
	repeated("timeouts", 10, "cpu-ns/wait", timeouts)
	repeated("select_16", 5000, "ns/msg", select16(16))
	repeated("select_16_unbuffered", 5000, "ns/msg", select16(0))
	repeated("select_list", 64, "ns/msg", selectList)
	repeated("thread_pingpong", 5000, "ns/roundtrip", threadPingpong)
	repeated("thread_feed", 100_000, "ns/msg", threadFeed)
	repeated("thread_drain", 100_000, "ns/msg", threadDrain)
	repeated("thread_calls", 4, "ns/call", threadCalls)
	repeated("thread_spawns", 100_000, "ns/task", threadSpawns)
}

const patience = 10 * time.Second // a timeout that is never reached

func big[M [32]int | [512]int](n int) (float64, int) {
	t, c, sum := time.Now(), make(chan M, 16), 0
	go func() {
		var message M
		for i := range n {
			message[0], message[len(message)-1] = i, i
			c <- message
		}
		close(c)
	}()
	for message := range c {
		sum += message[0] + message[len(message)-1]
	}
	return nsPer(t, n), sum
}

func replies(n int) (float64, int) {
	type request struct {
		value int
		reply chan int
	}
	t, requests := time.Now(), make(chan request, 64)
	defer close(requests)
	go func() {
		for r := range requests {
			r.reply <- r.value + 1
		}
	}()
	sum := all(n, func(int) (s int) {
		for i := range share(n) {
			reply := make(chan int, 1)
			requests <- request{i, reply}
			select {
			case v := <-reply:
				s += v
			case <-time.After(patience):
				panic("no reply")
			}
		}
		return
	})
	return nsPer(t, n*share(n)), sum
}

func timeouts(n int) (float64, int) {
	before, waits := cpuNs(), n*share(n)
	work, silent := count(waits-waits/100, 0), make(chan int)
	sum := all(n, func(task int) (s int) {
		for i := range share(n) {
			source, limit := work, patience
			if (task*share(n)+i)%100 == 99 {
				source, limit = silent, time.Millisecond
			}
			timer := time.NewTimer(limit)
			select {
			case v := <-source:
				s += v
			case <-timer.C:
				s++
			}
			timer.Stop()
		}
		return
	})
	return (cpuNs() - before) / float64(waits), sum
}

func producers(channels, capacity, each int) []chan int {
	c := make([]chan int, channels)
	for k := range c {
		c[k] = make(chan int, capacity)
		go produce(c[k], each)
	}
	return c
}

func select16(capacity int) func(int) (float64, int) {
	return func(n int) (float64, int) {
		t, c, sum := time.Now(), producers(16, capacity, n), 0
		for range 16 * n {
			var v int
			select {
			case v = <-c[0]:
			case v = <-c[1]:
			case v = <-c[2]:
			case v = <-c[3]:
			case v = <-c[4]:
			case v = <-c[5]:
			case v = <-c[6]:
			case v = <-c[7]:
			case v = <-c[8]:
			case v = <-c[9]:
			case v = <-c[10]:
			case v = <-c[11]:
			case v = <-c[12]:
			case v = <-c[13]:
			case v = <-c[14]:
			case v = <-c[15]:
			}
			sum += v
		}
		return nsPer(t, 16*n), sum
	}
}

// Reflection is Go's only select over a list whose length is not known when compiling.
func selectList(n int) (float64, int) {
	t, each, sum := time.Now(), max(2048/n, 1), 0
	var cases []reflect.SelectCase
	for _, c := range producers(n, 1, each) {
		cases = append(cases, reflect.SelectCase{Dir: reflect.SelectRecv, Chan: reflect.ValueOf(c)})
	}
	for range n * each {
		_, v, _ := reflect.Select(cases)
		sum += int(v.Int()) + 1
	}
	return nsPer(t, n*each), sum
}

// thread is Go's nearest thing to a plain thread: a goroutine that has one to itself.
func thread(f func()) {
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		f()
	}()
}

func threadPingpong(n int) (float64, int) {
	t, ping, pong, sum := time.Now(), make(chan int), make(chan int), 0
	defer close(ping)
	thread(func() {
		for v := range ping {
			pong <- v + 1
		}
	})
	for i := range n {
		ping <- i
		sum += <-pong
	}
	return nsPer(t, n), sum
}

func threadFeed(n int) (float64, int) {
	t, c := time.Now(), make(chan int, 128)
	thread(func() { produce(c, n); close(c) })
	sum := all(8, func(int) (s int) {
		for v := range c {
			s += v
		}
		return
	})
	return nsPer(t, n), sum
}

func threadDrain(n int) (float64, int) {
	t, c, total := time.Now(), make(chan int, 128), make(chan int)
	thread(func() {
		sum := 0
		for v := range c {
			sum += v
		}
		total <- sum
	})
	all(8, func(task int) int {
		for i := task; i < n; i += 8 {
			c <- i
		}
		return 0
	})
	close(c)
	sum := <-total
	return nsPer(t, n), sum
}

func threadCalls(n int) (float64, int) {
	type request struct {
		value int
		reply chan int
	}
	t, requests, each, calls := time.Now(), make(chan request, 64), share(20*n), 0
	for range n {
		thread(func() {
			replies, value := make(chan int, 1), 0
			for range each {
				requests <- request{value, replies}
				value = <-replies
			}
		})
	}
	for ; calls < n*each; calls++ {
		r := <-requests
		r.reply <- r.value + 1
	}
	return nsPer(t, n*each), calls
}

func threadSpawns(n int) (float64, int) {
	t, total := time.Now(), make(chan int)
	thread(func() { total <- all(n, func(i int) int { return i }) })
	sum := <-total
	return nsPer(t, n), sum
}
