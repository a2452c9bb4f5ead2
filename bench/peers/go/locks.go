// Locks under contention. The twin of bench/src/wide/locks.rs, which uses Rust's standard library.

package main

import (
	"runtime"
	"sync"
	"time"
)

func init() {
	repeated("std_mutex", 4, "ns/op", contendedMutex)
	repeated("std_rwlock", 4, "ns/op", contendedRWLock)
	repeated("std_condvar", 4, "ns/msg", condvarQueue)
	repeated("std_mpsc", 4, "ns/msg", manyToOne(128))
	repeated("std_mpsc_unbuffered", 4, "ns/msg", manyToOne(0))
	repeated("std_map", 100, "ns/op", sharedMap)
	repeated("std_cache", 100, "ns/op", cache)
	repeated("std_barrier", 100, "ns/wait", barrier)
	repeated("std_philosophers", 5, "ns/meal", philosophers)
	repeated("std_held", 100, "ns/op", heldAcrossCall)
}

// hold is the critical section of operation i. The yield makes others find the lock taken even at one P.
func hold(i int) {
	churn(i, microsecond/20)
	if i%16 == 0 {
		runtime.Gosched()
	}
}

// contend shares a round's operations out among n goroutines, and returns the time for one.
func contend(n int, operation func(i int)) float64 {
	t := time.Now()
	all(n, func(int) int {
		for i := range share(n) {
			operation(i)
		}
		return 0
	})
	return nsPer(t, n*share(n))
}

func contendedMutex(n int) (float64, int) {
	var mu sync.Mutex
	counter := 0
	value := contend(n, func(i int) {
		mu.Lock()
		seen := counter
		hold(i)
		counter = seen + 1
		mu.Unlock()
	})
	return value, counter
}

func contendedRWLock(n int) (float64, int) {
	var mu sync.RWMutex
	counter := 0
	value := contend(n, func(i int) {
		if i%10 == 0 {
			mu.Lock()
			seen := counter
			hold(i)
			counter = seen + 1
			mu.Unlock()
		} else {
			mu.RLock()
			hold(i)
			mu.RUnlock()
		}
	})
	return value, counter
}

func condvarQueue(n int) (float64, int) {
	var mu sync.Mutex
	var queue [16]int
	t, head, length := time.Now(), 0, 0
	notFull, notEmpty := sync.NewCond(&mu), sync.NewCond(&mu)
	sum := all(2*n, func(task int) (s int) {
		for i := range share(n) {
			mu.Lock()
			if task%2 == 0 {
				for length == len(queue) {
					notFull.Wait()
				}
				queue[(head+length)%len(queue)] = i + 1
				length++
				mu.Unlock()
				notEmpty.Signal()
			} else {
				for length == 0 {
					notEmpty.Wait()
				}
				s += queue[head]
				head, length = (head+1)%len(queue), length-1
				mu.Unlock()
				notFull.Signal()
			}
		}
		return
	})
	return nsPer(t, n*share(n)), sum
}

func manyToOne(capacity int) func(int) (float64, int) {
	return func(n int) (float64, int) {
		t, c, sum := time.Now(), make(chan int, capacity), 0
		for range n {
			go produce(c, share(n))
		}
		for range n * share(n) {
			sum += <-c + 1
		}
		return nsPer(t, n*share(n)), sum
	}
}

func sharedMap(n int) (float64, int) {
	var mu sync.Mutex
	var counts [256]int
	value, sum := contend(n, func(i int) {
		key := churn(i, microsecond/10)
		mu.Lock()
		counts[uint8(key)]++
		mu.Unlock()
	}), 0
	for _, count := range counts {
		sum += count
	}
	return value, sum
}

func cache(n int) (float64, int) {
	var mu sync.RWMutex
	version := 0
	value := contend(n, func(i int) {
		if i%10 == 0 {
			mu.Lock()
			version++
			mu.Unlock()
		} else {
			mu.RLock()
			churn(version, microsecond/10)
			mu.RUnlock()
		}
		if i%4 == 0 {
			runtime.Gosched()
		}
	})
	return value, version
}

func barrier(n int) (float64, int) {
	var mu sync.Mutex
	t, passed, arrived, generation := time.Now(), sync.NewCond(&mu), 0, 0
	leaders := all(n, func(int) (led int) {
		for range share(n) {
			mu.Lock()
			if arrived++; arrived == n {
				arrived, generation, led = 0, generation+1, led+1
				passed.Broadcast()
			} else {
				for own := generation; own == generation; {
					passed.Wait()
				}
			}
			mu.Unlock()
		}
		return
	})
	return nsPer(t, n*share(n)), leaders
}

func philosophers(n int) (float64, int) {
	t, forks := time.Now(), make([]sync.Mutex, max(n, 2))
	meals := all(n, func(left int) (eaten int) {
		right := (left + 1) % len(forks)
		for ; eaten < share(n); eaten++ {
			forks[min(left, right)].Lock()
			forks[max(left, right)].Lock()
			hold(eaten)
			forks[min(left, right)].Unlock()
			forks[max(left, right)].Unlock()
		}
		return
	})
	return nsPer(t, n*share(n)), meals
}

func heldAcrossCall(n int) (float64, int) {
	requests, replies, counter := make(chan int), make(chan int), 0
	defer close(requests)
	go func() {
		for v := range requests {
			replies <- v + 1
		}
	}()
	var mu sync.Mutex
	value := contend(n, func(int) {
		mu.Lock()
		requests <- counter
		counter = <-replies
		mu.Unlock()
	})
	return value, counter
}
