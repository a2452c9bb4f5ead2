// The workloads of WORKLOADS.md on goroutines.
package main

import (
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

type workload struct {
	n     int
	unit  string
	round func(n int) (value float64, check int)
}

var workloads = map[string]workload{
	"spawn":           {1_000_000, "ns/task", spawn},
	"spawn_join":      {200_000, "ns/op", spawnJoin},
	"skynet":          {1_000_000, "ms", skynet},
	"yield":           {1000, "ns/yield", yield},
	"pingpong":        {200_000, "ns/roundtrip", pingpong},
	"mpmc":            {250_000, "ns/msg", mpmc},
	"select":          {250_000, "ns/msg", selectFour},
	"mutex":           {1000, "ns/op", mutex},
	"sleep":           {100_000, "cpu-ns/sleep", sleep},
	"parked":          {100_000, "bytes/task", parked},
	"hog":             {200, "us-p99", hog},
	"blocking":        {64, "ms", blocking},
	"blocking_inline": {64, "ms", blocking},
	"echo":            {500, "ns/roundtrip", echo},
	"sieve":           {3000, "ms", sieve},
	"fib":             {30, "ms", fib},
}

// The workloads that run a single round, with no warm-up.
var singleRound = map[string]bool{"parked": true, "hog": true}

// repeated adds a workload that is warmed up and then repeated.
func repeated(name string, n int, unit string, round func(int) (float64, int)) {
	workloads[name] = workload{n, unit, round}
}

// once adds a workload that runs a single round.
func once(name string, n int, unit string, round func(int) (float64, int)) {
	repeated(name, n, unit, round)
	singleRound[name] = true
}

func main() {
	if len(os.Args) < 3 {
		fmt.Fprintln(os.Stderr, "usage: PROG WORKLOAD PROCS [N]")
		os.Exit(2)
	}
	name, procs := os.Args[1], must(strconv.Atoi(os.Args[2]))
	w, ok := workloads[name]
	if !ok {
		fmt.Println(`{"skipped":"unknown workload"}`)
		return
	}
	if len(os.Args) > 3 {
		w.n = must(strconv.Atoi(os.Args[3]))
	}
	runtime.GOMAXPROCS(procs)
	once := singleRound[name]
	if name == "fib" {
		w.round(max(w.n-5, 1))
	} else if !once {
		w.round(max(w.n/10, 1))
	}
	start := time.Now()
	total, check := w.round(w.n)
	rounds := 1.0
	for !once && time.Since(start) < 300*time.Millisecond {
		v, c := w.round(w.n)
		if c != check {
			panic("rounds disagree")
		}
		total += v
		rounds++
	}
	fmt.Printf(`{"workload":%q,"procs":%d,"n":%d,"value":%.3f,"unit":%q,"check":%d}`+"\n",
		name, procs, w.n, total/rounds, w.unit, check)
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func nsPer(t time.Time, ops int) float64 { return float64(time.Since(t)) / float64(ops) }
func ms(t time.Time) float64             { return nsPer(t, 1e6) }

// all runs f(0) … f(n-1) as goroutines and returns the sum of their results.
func all(n int, f func(i int) int) int {
	var sum atomic.Int64
	var wg sync.WaitGroup
	wg.Add(n)
	for i := range n {
		go func() {
			sum.Add(int64(f(i)))
			wg.Done()
		}()
	}
	wg.Wait()
	return int(sum.Load())
}

func spawn(n int) (float64, int) {
	t := time.Now()
	sum := all(n, func(i int) int { return i })
	return nsPer(t, n), sum
}

func spawnJoin(n int) (float64, int) {
	t, sum := time.Now(), 0
	result := make(chan int, 1)
	for i := range n {
		go func() { result <- i }()
		sum += <-result
	}
	return nsPer(t, n), sum
}

func skynetNode(parent chan<- int, first, size int) {
	if size == 1 {
		parent <- first
		return
	}
	c, sum := make(chan int, 10), 0
	for k := range 10 {
		go skynetNode(c, first+k*size/10, size/10)
	}
	for range 10 {
		sum += <-c
	}
	parent <- sum
}

func skynet(n int) (float64, int) {
	t, c := time.Now(), make(chan int, 1)
	go skynetNode(c, 0, n)
	sum := <-c
	return ms(t), sum
}

func yield(n int) (float64, int) {
	t := time.Now()
	sum := all(1000, func(int) (count int) {
		for range n {
			runtime.Gosched()
			count++
		}
		return
	})
	return nsPer(t, 1000*n), sum
}

func pingpong(n int) (float64, int) {
	t, sum := time.Now(), 0
	ping, pong := make(chan int), make(chan int)
	go func() {
		for range n {
			pong <- <-ping + 1
		}
	}()
	for i := range n {
		ping <- i
		sum += <-pong
	}
	return nsPer(t, n), sum
}

func produce(c chan<- int, n int) {
	for i := range n {
		c <- i
	}
}

func mpmc(n int) (float64, int) {
	t, c := time.Now(), make(chan int, 128)
	for range 4 {
		go produce(c, n)
	}
	sum := all(4, func(int) (s int) {
		for range n {
			s += <-c
		}
		return
	})
	return nsPer(t, 4*n), sum
}

func selectFour(n int) (float64, int) {
	t, sum := time.Now(), 0
	var c [4]chan int
	for k := range c {
		c[k] = make(chan int, 128)
		go produce(c[k], n)
	}
	for range 4 * n {
		var v int
		select {
		case v = <-c[0]:
		case v = <-c[1]:
		case v = <-c[2]:
		case v = <-c[3]:
		}
		sum += v
	}
	return nsPer(t, 4*n), sum
}

func mutex(n int) (float64, int) {
	t, counter := time.Now(), 0
	var mu sync.Mutex
	all(1000, func(int) int {
		for range n {
			mu.Lock()
			counter++
			mu.Unlock()
		}
		return 0
	})
	return nsPer(t, 1000*n), counter
}

func cpuNs() float64 {
	var r syscall.Rusage
	must(0, syscall.Getrusage(syscall.RUSAGE_SELF, &r))
	return float64(r.Utime.Nano() + r.Stime.Nano())
}

func sleep(n int) (float64, int) {
	before := cpuNs()
	sum := all(n, func(i int) (s int) {
		for j := range 10 {
			d := 1 + (i+j)%10
			time.Sleep(time.Duration(d) * time.Millisecond)
			s += d
		}
		return
	})
	return (cpuNs() - before) / float64(10*n), sum
}

func memory() (bytes float64) {
	debug.FreeOSMemory()
	for line := range strings.Lines(string(must(os.ReadFile("/proc/self/status")))) {
		if f := strings.Fields(line); f[0] == "VmRSS:" || f[0] == "VmPTE:" {
			bytes += 1024 * float64(must(strconv.Atoi(f[1])))
		}
	}
	return
}

func parked(n int) (float64, int) {
	var started, sum atomic.Int64
	var wg sync.WaitGroup
	c := make(chan int)
	before := memory()
	wg.Add(n)
	for range n {
		go func() {
			started.Add(1)
			sum.Add(int64(<-c))
			wg.Done()
		}()
	}
	for started.Load() < int64(n) {
		time.Sleep(time.Millisecond)
	}
	time.Sleep(100 * time.Millisecond)
	grown := memory() - before
	produce(c, n)
	wg.Wait()
	return grown / float64(n), int(sum.Load())
}

func hog(n int) (float64, int) {
	var stop atomic.Bool
	var wg sync.WaitGroup
	for range 2 * runtime.GOMAXPROCS(0) {
		wg.Go(func() {
			for !stop.Load() {
			}
		})
	}
	var late []float64
	for range n {
		t := time.Now()
		time.Sleep(time.Millisecond)
		late = append(late, nsPer(t, 1000)-1000)
	}
	stop.Store(true)
	wg.Wait()
	return percentile(99, late)
}

func percentile(percent int, samples []float64) (float64, int) {
	slices.Sort(samples)
	return samples[(percent*len(samples)+99)/100-1], len(samples)
}

func blocking(n int) (float64, int) {
	t := time.Now()
	sum := all(2*n, func(i int) (count int) {
		for ; i < n && count < 20; count++ {
			left := syscall.Timespec{Nsec: 5e6}
			for syscall.Nanosleep(&left, &left) == syscall.EINTR {
			}
		}
		for ; i >= n && count < 10; count++ {
			time.Sleep(5 * time.Millisecond)
		}
		return
	})
	return ms(t), sum
}

func echo(n int) (float64, int) {
	listener := must(net.Listen("tcp4", "127.0.0.1:0"))
	defer listener.Close()
	var ends [400]net.Conn // even: client, odd: server; TCP_NODELAY is the default
	for k := 0; k < len(ends); k += 2 {
		ends[k] = must(net.Dial("tcp4", listener.Addr().String()))
		ends[k+1] = must(listener.Accept())
		defer ends[k].Close()
		defer ends[k+1].Close()
	}
	t := time.Now()
	sum := all(len(ends), func(k int) (s int) {
		c, buf := ends[k], make([]byte, 64)
		for i := range n {
			if k%2 == 0 {
				binary.LittleEndian.PutUint64(buf, uint64(i))
				must(c.Write(buf))
				clear(buf)
				must(io.ReadFull(c, buf))
				s += int(binary.LittleEndian.Uint64(buf))
			} else {
				must(io.ReadFull(c, buf))
				must(c.Write(buf))
			}
		}
		return
	})
	return nsPer(t, 200*n), sum
}

func nthPrime(n int) int {
	for p := 2; ; p++ {
		d := 2
		for d*d <= p && p%d != 0 {
			d++
		}
		if d*d > p {
			if n--; n == 0 {
				return p
			}
		}
	}
}

func sieve(n int) (float64, int) {
	limit := nthPrime(n)
	t, sum, last := time.Now(), 0, make(chan int)
	go func(out chan<- int) {
		for v := 2; v <= limit; v++ {
			out <- v
		}
		close(out)
	}(last)
	for range n {
		in, out := last, make(chan int)
		p := <-in
		sum += p
		go func() {
			for v := range in {
				if v%p != 0 {
					out <- v
				}
			}
			close(out)
		}()
		last = out
	}
	<-last
	return ms(t), sum
}

func fibSerial(n int) int {
	if n < 2 {
		return n
	}
	return fibSerial(n-1) + fibSerial(n-2)
}

func fibTask(n int) int {
	if n <= 10 {
		return fibSerial(n)
	}
	var join struct {
		sync.WaitGroup
		a, b int
	}
	join.Add(2)
	go func() { join.a = fibTask(n - 1); join.Done() }()
	go func() { join.b = fibTask(n - 2); join.Done() }()
	join.Wait()
	return join.a + join.b
}

func fib(n int) (float64, int) {
	t := time.Now()
	v := fibTask(n)
	return ms(t), v
}
