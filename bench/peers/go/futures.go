// Timers that call a function. The twin of bench/src/wide/futures.rs.

package main

import (
	"sync"
	"sync/atomic"
	"time"
)

func init() {
	repeated("after_func", 100_000, "ns/timer", timersThatRun)
	repeated("after_func_stopped", 100_000, "ns/timer", stoppedTimers)
}

func timersThatRun(n int) (float64, int) {
	var sum atomic.Int64
	var group sync.WaitGroup
	group.Add(n)
	start := time.Now()
	for i := range n {
		time.AfterFunc(time.Millisecond, func() {
			sum.Add(int64(i))
			group.Done()
		})
	}
	group.Wait()
	return float64(time.Since(start)) / float64(n), int(sum.Load())
}

func stoppedTimers(n int) (float64, int) {
	start, stopped := time.Now(), 0
	timers := make([]*time.Timer, n)
	for i := range timers {
		timers[i] = time.AfterFunc(time.Hour, func() {})
	}
	for _, timer := range timers {
		if timer.Stop() {
			stopped++
		}
	}
	return float64(time.Since(start)) / float64(n), stopped
}
