// Package fleet_test runs several Caddy processes on real Redis servers, which
// use the configs and the ACL of examples/redis.
//
// Tests that make load run one at a time; those that mostly wait run together.
// For the full sizes and their figures:
//
//	go test ./fleet -v -timeout 30m -full
package fleet_test

import (
	"flag"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddysessions/caddy-sessions/e2e/harness"
)

var (
	full       = flag.Bool("full", false, "run the load tests at full size")
	serverName = flag.String("server", "redis7", "the program for tests that do not choose one: redis7, redis8 or valkey")
)

// patience bounds the waits whose length is not what a test is about.
const patience = time.Minute

func TestMain(m *testing.M) {
	// The default is one test for each core, and these hardly use theirs.
	if err := flag.Set("test.parallel", "6"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

// size chooses between the usual size of a test and that of -full.
func size[T any](usual, whole T) T {
	if *full {
		return whole
	}
	return usual
}

// repeat calls f with 0 to n-1, from up to 32 goroutines, and stops at an error.
func repeat(t *testing.T, n int, f func(i int) error) {
	t.Helper()
	var next atomic.Int64
	var failure atomic.Pointer[error]
	var wg sync.WaitGroup
	for range min(n, 32) {
		wg.Go(func() {
			for i := int(next.Add(1)) - 1; i < n && failure.Load() == nil; i = int(next.Add(1)) - 1 {
				if err := f(i); err != nil {
					failure.CompareAndSwap(nil, &err)
				}
			}
		})
	}
	wg.Wait()
	if err := failure.Load(); err != nil {
		t.Fatal(*err)
	}
}

// meanwhile calls f over and over in another goroutine, until stop is called.
func meanwhile(t *testing.T, f func()) (stop func()) {
	var stopped atomic.Bool
	var wg sync.WaitGroup
	wg.Go(func() {
		for !stopped.Load() {
			f()
		}
	})
	stop = func() {
		stopped.Store(true)
		wg.Wait()
	}
	t.Cleanup(stop)
	return stop
}

func eventually(t *testing.T, check func() error) {
	t.Helper()
	harness.Eventually(t, patience, check)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// equal returns an error unless got is want.
func equal[T comparable](what string, got, want T) error {
	if got != want {
		return fmt.Errorf("%s: got %#v, want %#v", what, got, want)
	}
	return nil
}
