package session

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
)

const (
	// A session's last use is stored at most this late, and at most a tenth
	// of its idle timeout late.
	maxTouchDelay = 90_000
	// useSize is the heap that holding back one session's use takes, and
	// uncachedUses how many may be held when there is no cache to charge it to.
	useSize      = 160
	uncachedUses = 50_000
	// pageSize is the most sessions in one call to the store.
	pageSize = 500
	// touchPageSize is smaller, since on the embedded store a login waits for
	// the page that is being written.
	touchPageSize = 100
)

// activity has the requests that are running, and the uses of sessions that
// the store has not been told of. It is split so that requests seldom meet.
type activity struct {
	shards [64]shard
	// maxUses is how many uses a shard holds before it stores them early.
	maxUses atomic.Int64
}

// budget takes the uses' share of the cache's size, and returns the rest.
func (a *activity) budget(cacheSize uint64) uint64 {
	share := cacheSize / 8
	a.maxUses.Store(cmp.Or(int64(share/useSize), uncachedUses) / int64(len(a.shards)))
	return cacheSize - share
}

type shard struct {
	mu     sync.Mutex
	visits *Visit // a list, linked through the visits
	uses   map[ID]*use
	due    int64 // no use is due before this
}

// A use holds a session's last use back until it is due. The store then gets
// its exact time, so throttling does not shorten the idle timeout.
type use struct {
	at, stored     int64
	due            int64
	delay          int64
	idle, deadline int64
	dropped        bool // from its shard
}

// find returns the use that is held for a session, or nil. The shard must be locked.
func (sh *shard) find(s *Session) *use {
	// The map is seldom in the processor's cache, so a session keeps what it found there.
	if s.use == nil || s.use.dropped {
		s.use = sh.uses[s.ID]
	}
	return s.use
}

func (a *activity) shard(id ID) *shard { return &a.shards[int(id[len(id)-1])%len(a.shards)] }

// lastSeen returns the session's last use, as far as this node knows.
func (a *activity) lastSeen(s *Session) int64 {
	sh := a.shard(s.ID)
	sh.mu.Lock()
	defer sh.mu.Unlock()
	if u := sh.find(s); u != nil {
		return max(u.at, s.seen)
	}
	return s.seen
}

// use records a use, unless it is passive or the session has expired under the
// policy. It returns when the session was going to expire.
func (a *activity) use(s *Session, p *Policy, now int64, passive bool) (expires int64) {
	// A policy that has been tightened applies to older sessions too.
	idle, deadline := min(s.idle, p.Idle.Milliseconds()), min(s.Deadline(), s.Created+p.Lifetime.Milliseconds())
	sh := a.shard(s.ID)
	sh.mu.Lock()
	defer sh.mu.Unlock()
	u, seen := sh.find(s), s.seen
	if u != nil {
		seen = max(seen, u.at)
	}
	if expires = min(seen+idle, deadline); passive || expires <= now {
		return expires
	}
	if u == nil {
		if sh.uses == nil {
			sh.uses = make(map[ID]*use)
		}
		// Jitter spreads the touches of sessions that began together.
		delay := min(idle/10, maxTouchDelay)
		u = &use{stored: seen, due: seen + delay - rand.N(delay/4+1), delay: delay, idle: s.idle, deadline: s.Deadline()}
		sh.uses[s.ID], sh.due = u, min(sh.due, u.due)
	}
	u.at = max(u.at, now)
	return expires
}

// flushActivity stores the uses that are due, or all of them.
func (m *Manager) flushActivity(all bool) {
	if m.feed.failure() != nil {
		return
	}
	var terms []Term
	now := m.Now()
	for i := range m.activity.shards {
		sh := &m.activity.shards[i]
		sh.mu.Lock()
		if drain := all || int64(len(sh.uses)) > m.activity.maxUses.Load(); drain || sh.due <= now {
			sh.due = forever
			for id, u := range sh.uses {
				if drain || u.due <= now {
					fresh := u.at > u.stored
					if fresh {
						terms = append(terms, m.term(id, u.at, min(u.at+u.idle, u.deadline)))
						u.stored, u.due = u.at, u.at+u.delay
					}
					if u.dropped = drain || !fresh; u.dropped {
						delete(sh.uses, id)
						continue
					}
				}
				sh.due = min(sh.due, u.due)
			}
			if drain {
				sh.uses = nil // a map never shrinks
			}
		}
		sh.mu.Unlock()
	}
	for page := range slices.Chunk(terms, touchPageSize) {
		if m.touch(page) != nil {
			m.activity.retry(page)
		}
	}
}

// retry has uses that could not be stored tried again when they are next due.
func (a *activity) retry(terms []Term) {
	for _, t := range terms {
		sh := a.shard(t.ID)
		sh.mu.Lock()
		if u := sh.uses[t.ID]; u != nil {
			u.stored = 0
		}
		sh.mu.Unlock()
	}
}

// touch extends sessions. It is also how a node finds that the store has lost
// one that it has in its cache.
func (m *Manager) touch(terms []Term) error {
	if len(terms) == 0 {
		return nil
	}
	gone, err := ask(m, "touch", func(ctx context.Context) ([]ID, error) { return m.store.Touch(ctx, terms) })
	for _, id := range gone {
		m.cache.drop(id)
		m.activity.shard(id).each(func(v *Visit) {
			if s := v.Session(); s != nil && s.ID == id {
				v.suspect.Store(true)
			}
		})
	}
	return err
}
