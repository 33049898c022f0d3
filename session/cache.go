package session

import (
	"sync/atomic"
	"unsafe"

	"github.com/maypok86/otter/v2"

	"github.com/caddysessions/caddy-sessions/session/jar"
)

// cache holds opened sessions, up to a size in bytes.
//
// A read from the store first puts a ticket in the cache, and its result only
// takes the place of that ticket. So a read that was overtaken by an
// invalidation cannot bring back what was invalidated.
type cache struct {
	entries *otter.Cache[ID, *Session]
	on      atomic.Bool
}

func newCache() *cache {
	return &cache{entries: otter.Must(&otter.Options[ID, *Session]{
		MaximumWeight: 1,
		Weigher:       func(_ ID, s *Session) uint32 { return s.footprint() },
	})}
}

// footprint estimates the heap that a cached session takes.
func (s *Session) footprint() uint32 {
	const bookkeeping = 160 // the cache's own, for each entry
	size := unsafe.Sizeof(*s) + unsafe.Sizeof(use{}) + uintptr(s.size)
	for _, v := range s.views {
		size += unsafe.Sizeof(v) + uintptr(len(v.cookies))*unsafe.Sizeof(jar.Cookie{})
	}
	return uint32(size+size/8) + bookkeeping // allocations are rounded up
}

func (s *Session) isTicket() bool { return s.key == nil }

func (c *cache) resize(size uint64) {
	c.on.Store(size > 0)
	c.entries.SetMaximum(max(size, 1))
}

func (c *cache) get(id ID) *Session {
	if s, ok := c.entries.GetIfPresent(id); ok && !s.isTicket() {
		return s
	}
	return nil
}

// ticket evicts a session that is about to be read from the store. Reads that
// overlap share a ticket.
func (c *cache) ticket(id ID) *Session {
	if !c.on.Load() {
		return nil
	}
	ticket, _ := c.entries.Compute(id, func(old *Session, found bool) (*Session, otter.ComputeOp) {
		if found && old.isTicket() {
			return old, otter.CancelOp
		}
		return new(Session), otter.WriteOp
	})
	return ticket
}

// redeem puts s, which may be nil, in the place of the ticket.
func (c *cache) redeem(id ID, ticket, s *Session) {
	if ticket == nil {
		return
	}
	c.entries.ComputeIfPresent(id, func(old *Session) (*Session, otter.ComputeOp) {
		switch {
		case old != ticket:
			return old, otter.CancelOp
		case s == nil:
			return nil, otter.InvalidateOp
		}
		return s, otter.WriteOp
	})
}

// update replaces an older revision with one that this node has just stored.
func (c *cache) update(s *Session) {
	c.entries.ComputeIfPresent(s.ID, func(old *Session) (*Session, otter.ComputeOp) {
		if old.isTicket() || old.Version > s.Version {
			return nil, otter.InvalidateOp
		}
		return s, otter.WriteOp
	})
}

// outdate evicts a session that is older than the version.
func (c *cache) outdate(id ID, version uint64) {
	if e, ok := c.entries.GetEntryQuietly(id); ok && e.Value.Version < version {
		c.drop(id)
	}
}

func (c *cache) drop(id ID) { c.entries.Invalidate(id) }
func (c *cache) clear()     { c.entries.InvalidateAll() }
func (c *cache) close()     { c.entries.StopAllGoroutines() }
