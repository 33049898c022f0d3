package batch_test

import (
	"context"
	"errors"
	"reflect"
	"testing"
	"testing/synctest"
	"time"

	"github.com/caddysessions/caddy-sessions/session/internal/batch"
)

var errRun = errors.New("the batch's own error")

// schedule submits job n at n ms, with a timeout, to batches that take 100 ms.
func schedule(t *testing.T, overtake time.Duration, timeouts map[int]time.Duration) (batches [][]int, errs map[int]error) {
	synctest.Test(t, func(*testing.T) {
		ran := make(chan []int, len(timeouts))
		g := batch.Group[string, int]{Overtake: overtake, Run: func(_ string, jobs []int) error {
			ran <- jobs
			time.Sleep(100 * time.Millisecond)
			return errRun
		}}
		results := make(map[int]chan error)
		for n, timeout := range timeouts {
			result := make(chan error, 1)
			results[n] = result
			time.AfterFunc(time.Duration(n)*time.Millisecond, func() {
				ctx, cancel := context.WithTimeout(context.Background(), timeout)
				defer cancel()
				result <- g.Do(ctx, "key", n)
			})
		}
		time.Sleep(time.Minute)
		errs = make(map[int]error)
		for n, result := range results {
			errs[n] = <-result
		}
		for len(ran) > 0 {
			batches = append(batches, <-ran)
		}
	})
	return batches, errs
}

func TestJobsThatWaitShareABatchUnlessAbandoned(t *testing.T) {
	batches, errs := schedule(t, 0, map[int]time.Duration{1: time.Second, 2: time.Second, 3: time.Millisecond, 50: time.Second})
	if want := [][]int{{1}, {2, 50}}; !reflect.DeepEqual(batches, want) {
		t.Errorf("batches %v, want %v", batches, want)
	}
	if want := map[int]error{1: errRun, 2: errRun, 3: context.DeadlineExceeded, 50: errRun}; !reflect.DeepEqual(errs, want) {
		t.Errorf("errors %v, want %v", errs, want)
	}
}

func TestASlowBatchIsOvertaken(t *testing.T) {
	batches, _ := schedule(t, 10*time.Millisecond, map[int]time.Duration{1: time.Second, 2: time.Second, 20: time.Second, 50: time.Second})
	if want := [][]int{{1}, {2, 20}, {50}}; !reflect.DeepEqual(batches, want) {
		t.Errorf("batches %v, want %v", batches, want)
	}
}
