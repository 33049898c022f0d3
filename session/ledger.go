package session

import (
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/caddysessions/caddy-sessions/session/jar"
)

// A fact is something that every node must know for a long time: a revocation,
// a block, or the name of a kept cookie. Facts merge in any order.
type fact struct {
	factKey
	at, until int64
	label     string   // a blocked user's name, as the operator gave it
	mode      jar.Mode // of a cookie name
	rank      jar.Rank // of a cookie name
}

type factKey struct {
	topic
	tenant string // folded, or empty for all; the site of a cookie name
	except string // the bytes of an id that a revocation spares
}

type topic struct {
	kind    kind
	subject string // the bytes of an id, a folded user, or a folded cookie name
}

type kind uint8

// The kinds are part of the stored format.
const (
	revokeID kind = iota
	revokeUser
	revokeAnonymous
	revokeAll
	blockUser
	cookieName
)

const (
	day     = 24 * 60 * 60 * 1000
	forever = math.MaxInt64
	// blockMemory is how long a block that is over is remembered, so that a
	// node that was away does not bring back the one before it.
	blockMemory = 30 * day
)

// forgotten reports whether the fact no longer matters.
func (f *fact) forgotten(now int64) bool {
	return f.until <= now && (f.kind != blockUser || f.at+blockMemory <= now)
}

// covers reports whether a revocation applies to a session.
func (f *fact) covers(s *Session) bool {
	if s.since > f.at || f.except == string(s.ID[:]) || f.tenant != "" && f.tenant != fold(s.Tenant) {
		return false
	}
	switch f.kind {
	case revokeID:
		return f.subject == string(s.ID[:])
	case revokeUser:
		return f.subject == fold(s.User)
	case revokeAnonymous:
		return s.anonymous()
	}
	return f.kind == revokeAll
}

// ended says that a session was deleted. It matters until the session would
// have expired, since a store that goes back in time may have it again.
type ended struct {
	id    ID
	until int64
}

// maxEnded bounds a node's memory of them.
const maxEnded = 100_000

// The ledger is a node's memory of what must stay out, whatever the store says.
type ledger struct {
	names names
	// edition changes with everything that could deny a session.
	edition atomic.Uint64
	// unsaved is set when the facts differ from the node's file.
	unsaved atomic.Bool

	mu         sync.RWMutex
	facts      map[topic][]fact
	blockedTil int64 // the end of the last block to end
	ended      map[ID]struct{}
	endedOrder []ended
	// successors holds each login's new session until the watcher has seen it.
	successors map[ID]ID
}

func newLedger() *ledger {
	l := &ledger{facts: make(map[topic][]fact), ended: make(map[ID]struct{})}
	l.edition.Store(1)
	return l
}

func (l *ledger) record(n *notice, now int64) {
	if len(n.facts)+len(n.ended)+len(n.moved) == 0 {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, f := range n.facts {
		if !f.forgotten(now) && l.add(f) {
			l.unsaved.Store(true)
		}
	}
	for _, e := range n.ended {
		if _, known := l.ended[e.id]; !known {
			l.ended[e.id] = struct{}{}
			l.endedOrder = append(l.endedOrder, e)
		}
	}
	l.forgetEnded(now)
	for _, mv := range n.moved {
		if l.successors == nil {
			l.successors = make(map[ID]ID)
		}
		l.successors[mv.from] = mv.to
	}
	if len(n.ended) > 0 || slices.ContainsFunc(n.facts, func(f fact) bool { return f.kind != cookieName }) {
		l.edition.Add(1)
	}
}

// add reports whether the fact was news.
func (l *ledger) add(f fact) bool {
	if f.kind == cookieName {
		return l.names.add(f)
	}
	facts := l.facts[f.topic]
	switch i := slices.IndexFunc(facts, func(o fact) bool { return o.factKey == f.factKey }); {
	case i < 0:
		l.facts[f.topic] = append(facts, f)
	case facts[i].at < f.at || facts[i].at == f.at && facts[i].until < f.until:
		facts[i] = f
	default:
		return false
	}
	if f.kind == blockUser {
		l.blockedTil = max(l.blockedTil, f.until)
	}
	return true
}

func (l *ledger) forgetEnded(now int64) {
	for len(l.endedOrder) > maxEnded || len(l.endedOrder) > 0 && l.endedOrder[0].until <= now {
		delete(l.ended, l.endedOrder[0].id)
		l.endedOrder = l.endedOrder[1:]
	}
}

// forget drops what no longer matters.
func (l *ledger) forget(now int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.forgetEnded(now)
	l.names.forget(now)
	l.blockedTil = 0
	for t, facts := range l.facts {
		if facts = slices.DeleteFunc(facts, func(f fact) bool { return f.forgotten(now) }); len(facts) == 0 {
			delete(l.facts, t)
			continue
		}
		if l.facts[t] = facts; t.kind == blockUser {
			l.blockedTil = max(l.blockedTil, facts[0].until)
		}
	}
}

// denies reports whether the session has ended or been revoked. It takes no
// lock while the ledger is as it was when it last cleared the session.
func (l *ledger) denies(s *Session) bool {
	edition := l.edition.Load()
	if s.cleared.Load() == edition {
		return false
	}
	if l.hasEnded(s.ID) || l.revokes(s) {
		return true
	}
	s.cleared.Store(edition)
	return false
}

func (l *ledger) hasEnded(id ID) bool {
	l.mu.RLock()
	defer l.mu.RUnlock()
	_, ok := l.ended[id]
	return ok
}

// revokes reports whether an operator's revocation covers the session.
func (l *ledger) revokes(s *Session) bool {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if len(l.facts) == 0 {
		return false
	}
	for _, t := range [...]topic{{revokeID, string(s.ID[:])}, {revokeUser, fold(s.User)}, {kind: revokeAnonymous}, {kind: revokeAll}} {
		for i := range l.facts[t] {
			if l.facts[t][i].covers(s) {
				return true
			}
		}
	}
	return false
}

// blocks reports whether the user is blocked at the time now.
func (l *ledger) blocks(user string, now int64) bool {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if l.blockedTil <= now {
		return false
	}
	facts := l.facts[topic{blockUser, fold(user)}]
	return len(facts) > 0 && now < facts[0].until
}

// lastBlockEnds returns a time by which every block is over.
func (l *ledger) lastBlockEnds() int64 {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.blockedTil
}

// all returns every fact.
func (l *ledger) all() []fact {
	l.mu.RLock()
	defer l.mu.RUnlock()
	all := l.names.all()
	for _, facts := range l.facts {
		all = append(all, facts...)
	}
	return all
}

func (l *ledger) endedIDs() []ID {
	l.mu.RLock()
	defer l.mu.RUnlock()
	ids := make([]ID, len(l.endedOrder))
	for i, e := range l.endedOrder {
		ids[i] = e.id
	}
	return ids
}

func (l *ledger) takeSuccessors() map[ID]ID {
	l.mu.Lock()
	defer l.mu.Unlock()
	taken := l.successors
	l.successors = nil
	return taken
}
