// Cold starts, memory, files and latency. The twin of bench/src/wide/system.rs.

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

func init() {
	once("cold_spawn", 1000, "ns/task", spawn)
	once("cold_crowd", 10_000, "ns/task", coldCrowd)
	repeated("handlers", 10_000, "ns/task", handlers)
	once("handlers_parked", 10_000, "bytes/task", handlersParked)
	repeated("files", 100, "ns/read", files)
	once("nap_p50", 300, "us-p50", naps(50))
	once("nap_p99", 300, "us-p99", naps(99))
	once("wake_p50", 100, "us-p50", wakeThenCompute(50))
	once("wake_p99", 100, "us-p99", wakeThenCompute(99))
}

// crowd runs n goroutines that each call park once, and calls meanwhile when all have got that far.
func crowd(n int, task func(i int, park func()) int, meanwhile func()) int {
	var arrived, finished sync.WaitGroup
	var sum atomic.Int64
	gate := make(chan int)
	park := func() { arrived.Done(); <-gate }
	arrived.Add(n)
	finished.Add(n)
	for i := range n {
		go func() {
			sum.Add(int64(task(i, park)))
			finished.Done()
		}()
	}
	arrived.Wait()
	meanwhile()
	close(gate)
	finished.Wait()
	return int(sum.Load())
}

func coldCrowd(n int) (float64, int) {
	t := time.Now()
	sum := crowd(n, func(i int, park func()) int { park(); return i }, func() {})
	return nsPer(t, n), sum
}

func handle(i int, park func()) (length int) {
	headers := map[string]string{}
	headers["path"] = fmt.Sprintf("/users/%d/orders", i)
	headers["elapsed"] = fmt.Sprintf("%.3f ms", float64(i)/8)
	park()
	for _, value := range headers {
		length += len(value)
	}
	return
}

func handlers(n int) (float64, int) {
	t := time.Now()
	sum := crowd(n, handle, func() {})
	return nsPer(t, n), sum
}

func handlersParked(n int) (float64, int) {
	before, after := memory(), 0.0
	sum := crowd(n, handle, func() {
		time.Sleep(3 * time.Second)
		after = memory()
	})
	return (after - before) / float64(n), sum
}

func files(n int) (float64, int) {
	dir := must(os.MkdirTemp("", "gosched-bench"))
	defer os.RemoveAll(dir)
	var paths [64]string
	for k := range paths {
		paths[k] = filepath.Join(dir, strconv.Itoa(k))
		must(0, os.WriteFile(paths[k], make([]byte, 1024), 0o600))
	}
	t, each := time.Now(), max(10_000/n, 1)
	sum := all(n, func(task int) (s int) {
		for i := range each {
			s += len(must(os.ReadFile(paths[(task+i)%len(paths)])))
		}
		return
	})
	return nsPer(t, n*each), sum
}

func naps(percent int) func(int) (float64, int) {
	return func(n int) (float64, int) {
		var late []float64
		for range n {
			t := time.Now()
			time.Sleep(50 * time.Microsecond)
			late = append(late, nsPer(t, 1000)-50)
		}
		return percentile(percent, late)
	}
}

func wakeThenCompute(percent int) func(int) (float64, int) {
	return func(n int) (float64, int) {
		wake, delays := make(chan time.Time, 1), make(chan float64, 1)
		defer close(wake)
		go func() {
			for sent := range wake {
				delays <- nsPer(sent, 1000)
			}
		}()
		var samples []float64
		for i := range n {
			time.Sleep(time.Millisecond)
			wake <- time.Now()
			churn(i, 2000*microsecond)
			samples = append(samples, <-delays)
		}
		return percentile(percent, samples)
	}
}
