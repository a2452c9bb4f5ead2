// The sync and context packages, for comparison with gosched's modules of those names.

package main

import (
	"context"
	"sync"
	"time"
)

func init() {
	repeated("sync_mutex_free", 1_000_000, "ns/op", freeMutex)
	repeated("sync_mutex", 4, "ns/op", contendedMutex)
	repeated("sync_rwlock_read", 4, "ns/op", readLocks)
	repeated("sync_rwlock", 4, "ns/op", contendedRWLock)
	repeated("sync_waitgroup", 1_000_000, "ns/op", waitGroupCounts)
	repeated("sync_waitgroup_go", 4, "ns/task", waitGroupGo)
	repeated("sync_pool", 4, "ns/op", bufferPool)
	repeated("context_cancel", 4, "ns/op", contexts(context.WithCancel))
	repeated("context_timeout", 4, "ns/op", contexts(func(parent context.Context) (context.Context, context.CancelFunc) {
		return context.WithTimeout(parent, patience)
	}))
}

func freeMutex(n int) (float64, int) {
	var mu sync.Mutex
	t, counter := time.Now(), 0
	for range n {
		mu.Lock()
		counter++
		mu.Unlock()
	}
	return nsPer(t, n), counter
}

func readLocks(n int) (float64, int) {
	var mu sync.RWMutex
	t, one := time.Now(), 1
	sum := all(n, func(int) (s int) {
		for range share(n) {
			mu.RLock()
			s += one
			mu.RUnlock()
		}
		return
	})
	return nsPer(t, n*share(n)), sum
}

func waitGroupCounts(n int) (float64, int) {
	var wg sync.WaitGroup
	t, waits := time.Now(), 0
	for range n {
		wg.Add(1)
		wg.Done()
		wg.Wait()
		waits++
	}
	return nsPer(t, n), waits
}

func waitGroupGo(n int) (float64, int) {
	t, sum := time.Now(), 0
	for range share(n) {
		sum += all(n, func(int) int { return 1 })
	}
	return nsPer(t, n*share(n)), sum
}

func bufferPool(n int) (float64, int) {
	t, pool := time.Now(), sync.Pool{New: func() any { return new([1024]byte) }}
	sum := all(n, func(int) (s int) {
		for i := range share(n) {
			buffer := pool.Get().(*[1024]byte)
			buffer[i%1024] = 1
			s += int(buffer[i%1024])
			pool.Put(buffer)
		}
		return
	})
	return nsPer(t, n*share(n)), sum
}

func contexts(derive func(context.Context) (context.Context, context.CancelFunc)) func(int) (float64, int) {
	return func(n int) (float64, int) {
		t := time.Now()
		parent, cancelParent := context.WithCancel(context.Background())
		defer cancelParent()
		sum := all(n, func(int) (s int) {
			for range share(n) {
				child, cancel := derive(parent)
				cancel()
				if child.Err() == context.Canceled {
					s++
				}
			}
			return
		})
		return nsPer(t, n*share(n)), sum
	}
}
