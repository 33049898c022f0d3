// Package harness runs real Caddy and Redis processes for the end-to-end tests,
// and talks to them as an operator and a browser would. It needs Linux.
//
// Whatever a test starts ends with that test, and its output is shown if the
// test failed.
package harness

import (
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"
)

// Eventually calls check until it returns nil, and fails the test with its last
// error when the timeout has passed.
func Eventually(t testing.TB, timeout time.Duration, check func() error) {
	t.Helper()
	deadline := time.Now().Add(timeout)
	for {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("after %v: %v", timeout, err)
		}
		time.Sleep(20 * time.Millisecond)
	}
}

const lowestPort = 10000

// claims keeps the listeners that reserve ports away from the garbage collector.
var claims sync.Map

// FreePort reserves a loopback port for as long as the test binary runs, so a
// server can be stopped and started on it again. Ports lie in 10000-19999: the
// kernel gives none of them to outgoing connections, and the port 10000 higher
// is left for a Redis Cluster bus.
func FreePort(t testing.TB) int {
	t.Helper()
	// A child forked now would keep the trial listener open until it has started.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	for range 1000 {
		port := lowestPort + rand.IntN(10000)
		// An abstract socket is a lock that other test binaries see too.
		claim, err := net.Listen("unix", fmt.Sprint("@caddy-sessions-e2e-", port))
		if err != nil {
			continue
		}
		claims.Store(port, claim)
		if l, err := net.Listen("tcp", Addr(port)); err == nil {
			must(t, l.Close())
			return port
		}
	}
	t.Fatal("no free port in 10000-19999")
	return 0
}

// Addr is the loopback address with the given port.
func Addr(port int) string {
	return net.JoinHostPort("127.0.0.1", strconv.Itoa(port))
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
