// Package batch lets concurrent callers share one round trip or transaction.
package batch

import (
	"context"
	"sync"
	"time"
)

// Group runs jobs in batches, one queue for each key. No job waits for a batch
// to fill: a batch is whatever arrived while the one before it ran.
type Group[K comparable, J any] struct {
	// Run does the jobs. Its error is returned for each of them.
	Run func(key K, jobs []J) error
	// Overtake, if not zero, is how long a batch may run before a new job
	// starts another beside it.
	Overtake time.Duration

	mu     sync.Mutex
	queues map[K]*queue[J]
}

type queue[J any] struct {
	next    *batch[J]
	workers int
	started time.Time
}

type batch[J any] struct {
	jobs []J
	ctxs []context.Context
	done chan struct{}
	err  error
}

// maxWorkers bounds the batches of one key that overtake each other.
const maxWorkers = 8

// Do runs the job and returns its batch's error. If ctx ends first, the job
// may still be running, and the caller must not touch it again.
func (g *Group[K, J]) Do(ctx context.Context, key K, job J) error {
	g.mu.Lock()
	q := g.queues[key]
	if q == nil {
		if g.queues == nil {
			g.queues = make(map[K]*queue[J])
		}
		q = new(queue[J])
		g.queues[key] = q
	}
	if q.next == nil {
		q.next = &batch[J]{done: make(chan struct{})}
	}
	b := q.next
	b.jobs, b.ctxs = append(b.jobs, job), append(b.ctxs, ctx)
	if q.workers == 0 || g.Overtake > 0 && q.workers < maxWorkers && time.Since(q.started) > g.Overtake {
		q.workers++
		q.started = time.Now()
		go g.work(key, q)
	}
	g.mu.Unlock()

	select {
	case <-b.done:
		if err := ctx.Err(); err != nil {
			return err // the job may have been left out
		}
		return b.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (g *Group[K, J]) work(key K, q *queue[J]) {
	for b := g.take(key, q); b != nil; b = g.take(key, q) {
		// What a caller was told had failed should not happen later.
		wanted := b.jobs[:0]
		for i, job := range b.jobs {
			if b.ctxs[i].Err() == nil {
				wanted = append(wanted, job)
			}
		}
		if len(wanted) > 0 {
			b.err = g.Run(key, wanted)
		}
		close(b.done)
	}
}

// take returns the next batch, or nil when the worker should stop.
func (g *Group[K, J]) take(key K, q *queue[J]) *batch[J] {
	g.mu.Lock()
	defer g.mu.Unlock()
	b := q.next
	if b != nil {
		q.next, q.started = nil, time.Now()
	} else if q.workers--; q.workers == 0 {
		delete(g.queues, key)
	}
	return b
}
