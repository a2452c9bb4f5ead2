// Other shapes of program. The twin of bench/src/wide/topology.rs.

package main

import (
	"sync"
	"time"
)

func init() {
	repeated("ring", 1000, "ns/hop", ring)
	repeated("fan", 8, "ns/job", func(n int) (float64, int) { return fan(n, share(n), 0) })
	repeated("fan_2us", 8, "ns/job", func(n int) (float64, int) { return fan(n, share(10*n), 2*microsecond) })
	repeated("fan_10us", 8, "ns/job", func(n int) (float64, int) { return fan(n, share(10*n), 10*microsecond) })
	repeated("workers", 8, "ns/job", workers)
	repeated("pipeline_1us", 10_000, "ns/item", pipeline(microsecond, 16))
	repeated("pipeline_1us_unbuffered", 10_000, "ns/item", pipeline(microsecond, 0))
	repeated("pipeline_50us", 400, "ns/item", pipeline(50*microsecond, 16))
	repeated("pipeline_50us_unbuffered", 400, "ns/item", pipeline(50*microsecond, 0))
	repeated("pairs", 2, "ns/roundtrip", pairs)
	repeated("parallel", 8, "ms", parallel)
	repeated("bursts", 4, "ns/task", bursts)
}

const (
	ops         = 100_000 // operations in a round, where N is the number of goroutines that share them
	microsecond = 600     // steps of churn
)

func share(n int) int { return max(ops/n, 1) }

//go:noinline
func churn(seed, steps int) int {
	x := uint64(seed)
	for range steps {
		x ^= x << 13
		x ^= x >> 7
		x ^= x << 17
	}
	return int(x)
}

// checksum keeps the 63 bits that print the same as signed and as unsigned.
func checksum(x int) int { return int(uint64(x) >> 1) }

// stage starts a goroutine that passes on f of each input.
func stage(in <-chan int, capacity int, f func(int) int) chan int {
	out := make(chan int, capacity)
	go func() {
		for v := range in {
			out <- f(v)
		}
		close(out)
	}()
	return out
}

func ring(n int) (float64, int) {
	t, first, token := time.Now(), make(chan int), 0
	last := first
	for range n {
		last = stage(last, 0, func(v int) int { return v + 1 })
	}
	laps := 10 * share(n)
	for range laps {
		first <- token
		token = <-last
	}
	close(first)
	<-last
	return nsPer(t, n*laps), token
}

func fan(n, waves, steps int) (float64, int) {
	t, results, inputs, sum := time.Now(), make(chan int, n), make([]chan int, n), 0
	var wg sync.WaitGroup
	for k := range inputs {
		inputs[k] = make(chan int, 1)
		wg.Go(func() {
			for v := range inputs[k] {
				churn(v, steps)
				results <- v + 1
			}
		})
	}
	for wave := range waves {
		for _, input := range inputs {
			input <- wave
		}
		for range n {
			sum += <-results
		}
	}
	for _, input := range inputs {
		close(input)
	}
	wg.Wait()
	return nsPer(t, n*waves), sum
}

// count starts a goroutine that sends 1..n and closes the channel.
func count(n, capacity int) chan int {
	c := make(chan int, capacity)
	go func() {
		for i := range n {
			c <- i + 1
		}
		close(c)
	}()
	return c
}

func xorOf(c <-chan int) (x int) {
	for v := range c {
		x ^= v
	}
	return checksum(x)
}

func workers(n int) (float64, int) {
	t, jobs, results := time.Now(), count(ops, 64), make(chan int, 64)
	var wg sync.WaitGroup
	for range n {
		wg.Go(func() {
			for job := range jobs {
				results <- churn(job, microsecond/4)
			}
		})
	}
	go func() { wg.Wait(); close(results) }()
	check := xorOf(results)
	return nsPer(t, ops), check
}

func pipeline(steps, capacity int) func(int) (float64, int) {
	return func(n int) (float64, int) {
		t, last := time.Now(), count(n, capacity)
		for range 4 {
			last = stage(last, capacity, func(v int) int { return churn(v, steps) })
		}
		check := xorOf(last)
		return nsPer(t, n), check
	}
}

func pairs(n int) (float64, int) {
	t := time.Now()
	sum := all(n, func(int) (s int) {
		ping := make(chan int)
		defer close(ping)
		pong := stage(ping, 0, func(v int) int { return v + 1 })
		for i := range share(n) {
			ping <- i
			s += <-pong
		}
		return
	})
	return nsPer(t, n*share(n)), sum
}

func parallel(n int) (float64, int) {
	t, results, x := time.Now(), make([]int, n), 0
	var wg sync.WaitGroup
	for i := range results {
		wg.Go(func() { results[i] = churn(i+1, 40_000*microsecond/n) })
	}
	wg.Wait()
	for _, v := range results {
		x ^= v
	}
	return ms(t), checksum(x)
}

func bursts(n int) (float64, int) {
	t, cells, sum := time.Now(), make([]int, n), 0
	for burst := range share(n) {
		var wg sync.WaitGroup
		for i := range cells {
			wg.Go(func() { cells[i] += burst + 1 })
		}
		wg.Wait()
	}
	for _, v := range cells {
		sum += v
	}
	return nsPer(t, n*share(n)), sum
}
