package session

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
)

const (
	// A node serves sessions for one lease after it began a complete read of
	// the log. A revocation that has been in the log for a lease is therefore
	// known to every node that still serves.
	lease        = time.Second
	pollInterval = 450 * time.Millisecond
	// After a failure, the wait doubles up to the poll's interval.
	minBackoff = 25 * time.Millisecond
	// maxOutbox bounds the cookie names that wait for a store that is down.
	maxOutbox = 4096
)

// A notice is one entry of the log.
type notice struct {
	facts   []fact
	ended   []ended
	changed []changed
	moved   []moved
	// flush has every node forget its cache.
	flush bool
	// checkpoint starts a restatement of all facts, and restated is set on each entry of it.
	checkpoint, restated bool
	// hello has the fingerprints of a running node's secrets.
	hello string
}

// changed says that a session has a new version. The browser's version cookie
// says so sooner, but it can be lost or lowered.
type changed struct {
	id      ID
	version uint64
}

// moved says that a login has replaced an anonymous session.
type moved struct{ from, to ID }

func (n *notice) merge(o notice) {
	n.facts, n.ended = append(n.facts, o.facts...), append(n.ended, o.ended...)
	n.changed, n.moved = append(n.changed, o.changed...), append(n.moved, o.moved...)
	n.flush = n.flush || o.flush
}

func (n *notice) empty() bool {
	return len(n.facts)+len(n.ended)+len(n.changed)+len(n.moved) == 0 && !n.flush && !n.checkpoint && n.hello == ""
}

// The feed keeps a node's ledger and cache in step with the fleet's log, in
// rounds: each appends what the node has to say and reads what is new.
type feed struct {
	m    *Manager
	tail tail // belongs to the goroutine of run
	kick chan struct{}

	leaseEnds  atomic.Int64 // by clock.elapsed
	busySince  atomic.Int64 // by clock.elapsed: the start of the call under way, or zero
	trouble    atomic.Pointer[trouble]
	gaps       atomic.Uint64 // the times that the log was found to have lost entries
	gapAt      atomic.Int64
	strangerAt atomic.Int64 // the last sign of a node with other secrets
	rewinding  atomic.Bool

	mu            sync.Mutex
	outbox        notice
	running, next *round
}

type round struct {
	done chan struct{}
	err  error
}

type trouble struct {
	err   error
	since time.Time
}

func newFeed(m *Manager) *feed {
	return &feed{m: m, kick: make(chan struct{}, 1), next: &round{done: make(chan struct{})}}
}

// publish applies a notice on this node now, and on the others soon.
func (f *feed) publish(n notice) {
	f.m.apply(&n)
	f.send(n)
}

// send queues a notice for the next round.
func (f *feed) send(n notice) {
	if !f.m.shared {
		if n = (notice{facts: n.facts}); n.empty() {
			return // only facts outlast the one node that there is
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(n.facts) == 1 && n.facts[0].kind == cookieName && len(f.outbox.facts) >= maxOutbox {
		return // the next checkpoint has it, if it is worth keeping
	}
	f.outbox.merge(n)
}

func (m *Manager) apply(n *notice) {
	m.ledger.record(n, m.Now())
	for _, ch := range n.changed {
		m.cache.outdate(ch.id, ch.version)
	}
	if n.flush {
		m.distrust()
	}
}

// rewind has the next round read the log from its start.
func (f *feed) rewind() {
	f.rewinding.Store(true)
	f.hurry()
}

func (f *feed) hurry() {
	select {
	case f.kick <- struct{}{}:
	default:
	}
}

// sync returns once a round that started after the call has ended.
func (f *feed) sync() error {
	ctx, cancel := context.WithTimeout(f.m.ctx, 2*f.m.opts.Timeout) // the round under way, then ours
	defer cancel()
	f.mu.Lock()
	r := f.next
	f.mu.Unlock()
	f.hurry()
	return r.wait(ctx)
}

func (r *round) wait(ctx context.Context) error {
	select {
	case <-r.done:
		return r.err
	case <-ctx.Done():
		return fmt.Errorf("%w: no answer in time", ErrUnavailable)
	}
}

// leased reports whether the node may serve a request that began at that time.
func (f *feed) leased(began int64) bool { return began < f.leaseEnds.Load() }

// await returns once the node may serve a request that began at that time. It
// rides out a short fault, and fails at once during a long one.
func (f *feed) await(began int64) error {
	if f.leased(began) {
		return nil
	}
	if t := f.trouble.Load(); t != nil && time.Since(t.since) > f.m.opts.Timeout {
		return t.err
	}
	ctx, cancel := context.WithTimeout(f.m.ctx, f.m.opts.Timeout)
	defer cancel()
	for {
		f.mu.Lock()
		r := f.running
		if r == nil {
			r = f.next
		}
		f.mu.Unlock()
		if f.leased(began) {
			return nil
		}
		if err := r.wait(ctx); err != nil && ctx.Err() != nil {
			if cause := f.failure(); cause != nil {
				return cause
			}
			return err
		}
	}
}

// failure returns the last round's error.
func (f *feed) failure() error {
	if t := f.trouble.Load(); t != nil {
		return t.err
	}
	return nil
}

// cutOff reports whether the lease has run out for want of the store, rather
// than because this process was paused.
func (f *feed) cutOff() bool {
	const patience = 700
	now, busy := f.m.clock.elapsed(), f.busySince.Load()
	return !f.leased(now) && (f.failure() != nil || busy != 0 && now-busy > patience)
}

func (f *feed) run() {
	for backoff := minBackoff; ; {
		start := time.Now()
		err := f.runRound()
		if f.m.ctx.Err() != nil {
			return
		}
		if err != nil {
			f.m.sleep(backoff/2 + rand.N(backoff/2))
			backoff = min(2*backoff, pollInterval)
			continue
		}
		backoff = minBackoff
		select {
		case <-time.After(pollInterval - time.Since(start)):
		case <-f.kick:
		case <-f.m.ctx.Done():
			return
		}
	}
}

func (f *feed) runRound() error {
	f.mu.Lock()
	r, out := f.next, f.outbox
	f.running, f.next, f.outbox = r, &round{done: make(chan struct{})}, notice{}
	f.mu.Unlock()

	r.err = f.exchange(out)
	f.busySince.Store(0)
	switch old := f.trouble.Load(); {
	case r.err == nil:
		if f.trouble.Swap(nil) != nil {
			f.m.log().Info("the session store is back")
		}
	case old != nil:
		f.trouble.Store(&trouble{r.err, old.since})
	case f.m.ctx.Err() == nil:
		f.trouble.Store(&trouble{r.err, time.Now()})
		f.m.log().Error("requests that need a session get 503 until the session store is back", zap.Error(r.err))
	}

	f.mu.Lock()
	if f.running = nil; r.err != nil {
		out.changed = nil // they would pile up, and a node that lost the store reads it again
		f.outbox.merge(out)
	}
	f.mu.Unlock()
	close(r.done)
	return r.err
}
