package session

import (
	"sync/atomic"
	"time"
)

// clock follows the store's clock by the node's monotonic one. It never runs
// ahead, so a session is always older than a revocation that came after it.
type clock struct {
	origin time.Time
	offset atomic.Int64 // the store's time at origin
	synced atomic.Bool
}

func (c *clock) start() {
	c.origin = time.Now()
	c.offset.Store(c.origin.UnixMilli())
}

// elapsed is the monotonic time in milliseconds, for what concerns this node only.
func (c *clock) elapsed() int64 { return time.Since(c.origin).Milliseconds() }

func (c *clock) at(elapsed int64) int64 { return c.offset.Load() + elapsed }

func (c *clock) now() int64 { return c.at(c.elapsed()) }

// syncClock sets the clock, and returns the store's time.
func (m *Manager) syncClock() (int64, error) {
	c := &m.clock
	sent := c.elapsed()
	now, err := ask(m, "time", m.store.Time)
	if err != nil {
		return 0, err
	}
	// The store read its clock at some point of the round trip. A slow answer
	// is no reason to give up an offset that still fits.
	least, most := now-c.elapsed()-1, now-sent
	if offset := c.offset.Load(); !c.synced.Load() || offset < least || offset > most {
		c.offset.Store(least)
	}
	c.synced.Store(true)
	return now, nil
}
