// The patterns that Go programs are made of. The twin of bench/src/wide/idioms.rs.
package main

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"
)

func init() {
	repeated("daisy", 1000, "ns/link", daisy(false))
	repeated("daisy_backwards", 1000, "ns/link", daisy(true))
	repeated("broadcast", 100, "ns/msg", broadcast)
	repeated("funnel", 100, "ns/msg", manyToOne(0))
	repeated("funnel_buffered", 100, "ns/msg", manyToOne(64))
	repeated("actors", 100, "ns/msg", actors)
	repeated("stencil", 100, "ns/step", stencil)
	repeated("limited", 8, "ns/task", limited)
	repeated("merge_sort", 200_000, "ms", mergeSort)
	repeated("strings", 4, "ns/msg", formattedStrings)
	repeated("tickers", 1000, "cpu-ns/tick", tickers)
	repeated("cancel_tree", 1000, "ns/task", cancelTree)
	repeated("shared_done", 100, "ns/msg", sharedDone)
	repeated("requests", 100, "ns/request", requests)
	repeated("deep_stacks", 1000, "ns/task", deepStacks)
}

func channels[T any](n, capacity int) []chan T {
	made := make([]chan T, n)
	for i := range made {
		made[i] = make(chan T, capacity)
	}
	return made
}

func daisy(backwards bool) func(int) (float64, int) {
	link := func(input, output chan int) { output <- <-input + 1 }
	return func(n int) (float64, int) {
		t, first := time.Now(), make(chan int)
		last := first
		for range n {
			if added := make(chan int); backwards {
				go link(added, first)
				first = added
			} else {
				go link(last, added)
				last = added
			}
		}
		first <- 0
		total := <-last
		return nsPer(t, n), total
	}
}

func broadcast(n int) (float64, int) {
	t := time.Now()
	outputs := channels[int](n, 4)
	go func() {
		for i := range share(n) {
			for _, output := range outputs {
				output <- i + 1
			}
		}
		for _, output := range outputs {
			close(output)
		}
	}()
	sum := all(n, func(task int) (s int) {
		for v := range outputs[task] {
			s += v
		}
		return
	})
	return nsPer(t, n*share(n)), sum
}

func actors(n int) (float64, int) {
	const tokens = 16
	const hops = 3 * ops / tokens
	type token struct {
		seed uint64
		hops int
	}
	t, arrivals, sum := time.Now(), make(chan int, tokens), 0
	mailboxes := channels[token](n, tokens)
	post := func(seed uint64, hops int) { mailboxes[seed%uint64(n)] <- token{seed, hops} }
	var wg sync.WaitGroup
	for _, input := range mailboxes {
		wg.Go(func() {
			for m := <-input; m.seed != 0; m = <-input {
				if m.hops == hops {
					arrivals <- m.hops
				} else {
					post(uint64(churn(int(m.seed), 1)), m.hops+1)
				}
			}
		})
	}
	for seed := range uint64(tokens) {
		post(seed+1, 0)
	}
	for range tokens {
		sum += <-arrivals
	}
	for _, mailbox := range mailboxes {
		mailbox <- token{}
	}
	wg.Wait()
	return nsPer(t, tokens*hops), sum
}

func stencil(n int) (float64, int) {
	t, steps := time.Now(), share(n)/4
	rightward, leftward := channels[int](n, 1), channels[int](n, 1)
	sum := all(n, func(own int) (value int) {
		next := (own + 1) % n
		for range steps {
			rightward[next] <- value
			leftward[own] <- value
			around := <-rightward[own] + <-leftward[next]
			churn(around, microsecond)
			value = around/2 + 1
		}
		return
	})
	return nsPer(t, n*steps), sum
}

func limited(n int) (float64, int) {
	t, permits, total := time.Now(), make(chan struct{}, n), 0
	var mu sync.Mutex
	var wg sync.WaitGroup
	for i := range ops / 4 {
		permits <- struct{}{}
		wg.Go(func() {
			churn(i, microsecond)
			mu.Lock()
			total++
			mu.Unlock()
			<-permits
		})
	}
	wg.Wait()
	return nsPer(t, ops/4), total
}

func sortHalves(values, spare []int) {
	if len(values) < 2 {
		return
	}
	middle := len(values) / 2
	left, right := values[:middle], values[middle:]
	if len(values) > 64 {
		var wg sync.WaitGroup
		wg.Go(func() { sortHalves(left, spare[:middle]) })
		sortHalves(right, spare[middle:])
		wg.Wait()
	} else {
		sortHalves(left, spare[:middle])
		sortHalves(right, spare[middle:])
	}
	i, j := 0, 0
	for k := range spare {
		if j == len(right) || i < len(left) && left[i] <= right[j] {
			spare[k] = left[i]
			i++
		} else {
			spare[k] = right[j]
			j++
		}
	}
	copy(values, spare)
}

func mergeSort(n int) (float64, int) {
	values, rises := make([]int, n), 1
	for i := range values {
		values[i] = int(uint64(churn(i+1, 4)) >> 1)
	}
	spare := slices.Clone(values)
	t := time.Now()
	sortHalves(values, spare)
	elapsed := ms(t)
	for i := range n - 1 {
		if values[i] < values[i+1] {
			rises++
		}
	}
	return elapsed, rises
}

func formattedStrings(n int) (float64, int) {
	t, lines := time.Now(), make(chan string, 64)
	go func() {
		all(n, func(int) int {
			for i := range share(n) {
				lines <- fmt.Sprintf("request %06d was answered", i)
			}
			return 0
		})
		close(lines)
	}()
	sum := all(n, func(int) (s int) {
		for line := range lines {
			s += len(line)
		}
		return
	})
	return nsPer(t, n*share(n)), sum
}

func tickers(n int) (float64, int) {
	before := cpuNs()
	sum := all(n, func(task int) (ticks int) {
		ticker := time.NewTicker(time.Duration(5+task%7) * time.Millisecond)
		defer ticker.Stop()
		for ; ticks < 10; ticks++ {
			<-ticker.C
		}
		return
	})
	return (cpuNs() - before) / float64(sum), sum
}

func cancelTree(n int) (float64, int) {
	t := time.Now()
	root, cancel := context.WithCancel(context.Background())
	defer cancel()
	var waiting sync.WaitGroup
	waiting.Add(n)
	sum := all(n+1, func(task int) int {
		if task == n {
			waiting.Wait()
			cancel()
			return 0
		}
		ctx, cancel := context.WithTimeout(root, time.Minute)
		defer cancel()
		waiting.Done()
		<-ctx.Done()
		if ctx.Err() == nil {
			return 0
		}
		return 1
	})
	return nsPer(t, n), sum
}

func sharedDone(n int) (float64, int) {
	t, jobs := time.Now(), make(chan int)
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		for i := range ops {
			jobs <- i + 1
		}
		cancel()
	}()
	sum := all(n, func(int) (s int) {
		for done := ctx.Done(); ; {
			select {
			case job := <-jobs:
				s += job
			case <-done:
				return
			}
		}
	})
	return nsPer(t, ops), sum
}

func requests(n int) (float64, int) {
	const backEnds = 3
	t, each := time.Now(), share(4*n)
	root, cancel := context.WithCancel(context.Background())
	defer cancel()
	serve := func() (s int) {
		ctx, cancel := context.WithTimeout(root, 10*time.Second)
		defer cancel()
		answers := make(chan int, backEnds)
		for range backEnds {
			go func() { answers <- 1 }()
		}
		for range backEnds {
			select {
			case answer := <-answers:
				s += answer
			case <-ctx.Done():
			}
		}
		return
	}
	sum := all(n, func(int) (s int) {
		for range each {
			s += serve()
		}
		return
	})
	return nsPer(t, n*each), sum
}

//go:noinline
func descend(depth int, bottom *sync.WaitGroup) int {
	var frame [32]int
	for i := range frame {
		frame[i] = 1
	}
	if depth == 0 {
		bottom.Done()
		bottom.Wait()
		return 0
	}
	return descend(depth-1, bottom) + frame[depth%32]
}

func deepStacks(n int) (float64, int) {
	t := time.Now()
	var bottom sync.WaitGroup
	bottom.Add(n)
	sum := all(n, func(int) int { return descend(100, &bottom) })
	return nsPer(t, n), sum
}
