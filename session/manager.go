package session

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/caddysessions/caddy-sessions/session/internal/batch"
)

// Manager applies the rules of sessions to a Store. It is safe for concurrent use.
type Manager struct {
	store    Store
	shared   bool
	opts     Options
	settings atomic.Pointer[Settings]

	clock    clock
	cache    *cache
	ledger   *ledger
	feed     *feed
	activity activity
	monitor  monitor
	edits    batch.Group[ID, *edit]
	saving   sync.Mutex // the ledger file
	tallies  sync.Map   // source → *Tally
	// anonymousSize is a running mean of the size of anonymous records.
	anonymousSize atomic.Int64
	// epoch changes when nothing read from the store earlier can be trusted.
	epoch atomic.Uint64

	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup
}

// Options are fixed for a Manager's life.
type Options struct {
	// Timeout is the longest wait for one answer from the store.
	Timeout time.Duration
	// LedgerFile, if set, is where the node keeps its copy of revocations,
	// blocks and learned names, in case the store loses them while it is down.
	LedgerFile string
	// Observer may be nil.
	Observer Observer
}

// Settings may change while a Manager runs.
type Settings struct {
	Keys Keys
	// CacheSize is in bytes. Zero turns the cache off.
	CacheSize uint64
	// MaxAnonymous caps anonymous sessions. Zero fits the cap to the store.
	MaxAnonymous int
	// LongestIdle is the longest idle timeout of any Policy in use.
	LongestIdle time.Duration
	Logger      *zap.Logger
}

// ErrUnavailable is wrapped by every error that means "the store cannot say".
var ErrUnavailable = errors.New("session store unavailable")

// NewManager starts a manager, which owns the store from then on. The store
// need not be reachable yet.
func NewManager(store Store, opts Options, settings Settings) *Manager {
	if opts.Observer == nil {
		opts.Observer = nopObserver{}
	}
	m := &Manager{store: store, shared: store.Kind() != Embedded, opts: opts, cache: newCache(), ledger: newLedger()}
	m.ctx, m.cancel = context.WithCancel(context.Background())
	m.edits.Run = m.runEdits
	m.clock.start()
	m.feed = newFeed(m)
	m.Configure(settings)
	m.loadLedger()

	m.workers.Go(m.feed.run)
	m.workers.Go(m.runMonitor)
	m.every(watchInterval, m.watch)
	m.every(watchInterval, func() { m.flushActivity(false) })
	m.every(sweepInterval, m.sweep)
	m.every(time.Second, m.saveLedger)
	m.every(time.Minute, func() { m.ledger.forget(m.Now()) })
	return m
}

// Configure replaces the settings.
func (m *Manager) Configure(settings Settings) {
	m.cache.resize(m.activity.budget(settings.CacheSize))
	m.tallies.Clear()
	old := m.settings.Swap(&settings)
	if old != nil && old.Keys.fingerprints() != settings.Keys.fingerprints() {
		m.distrust()
		m.feed.rewind()
	}
}

// Close stores what is pending, ends the requests still running, and closes the store.
func (m *Manager) Close() error {
	if m.feed.failure() == nil {
		m.flushActivity(true)
		_ = m.feed.sync() // logged, and nothing more can be done
	}
	m.cancel()
	m.workers.Wait()
	m.activity.each(func(v *Visit) { v.Request.Cut(true) })
	m.saveLedger()
	m.cache.close()
	return m.store.Close()
}

// Now returns the time by the store's clock.
func (m *Manager) Now() int64 { return m.clock.now() }

func (m *Manager) keys() Keys       { return m.settings.Load().Keys }
func (m *Manager) log() *zap.Logger { return m.settings.Load().Logger }

// distrust forgets the cache, and has open streams checked against the store.
func (m *Manager) distrust() {
	m.cache.clear()
	m.epoch.Add(1)
}

// every runs f at intervals, with jitter so that nodes do not fall into step.
func (m *Manager) every(interval time.Duration, f func()) {
	m.workers.Go(func() {
		for m.sleep(interval*3/4 + rand.N(interval/2)) {
			f()
		}
	})
}

// sleep reports false if the manager was closed first.
func (m *Manager) sleep(d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-m.ctx.Done():
		return false
	}
}

// call makes one call to the store. It ignores the request's context: a write
// must not be abandoned because the browser went away.
func (m *Manager) call(op string, f func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(m.ctx, m.opts.Timeout)
	defer cancel()
	start := time.Now()
	err := f(ctx)
	m.opts.Observer.StoreCall(op, time.Since(start), err)
	if err != nil && !errors.Is(err, ErrBadCursor) {
		return fmt.Errorf("%w: %s: %w", ErrUnavailable, op, err)
	}
	return err
}

// ask is call for the store's methods that have a result.
func ask[T any](m *Manager, op string, f func(context.Context) (T, error)) (result T, err error) {
	err = m.call(op, func(ctx context.Context) (err error) {
		result, err = f(ctx)
		return err
	})
	return result, err
}
