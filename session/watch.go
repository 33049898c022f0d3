package session

import (
	"errors"
	"time"
)

// watchInterval is how often running requests are checked against their sessions.
const watchInterval = 160 * time.Millisecond

// bind makes s the visit's session, and has the visit watched. With nil, the
// visit has no session and is left to finish.
func (v *Visit) bind(s *Session) {
	v.session.Store(s)
	v.successor.Store(nil)
	if v.shard != nil {
		// What the watcher found was about the last session.
		v.following.Store(nil)
		v.lost.Store(false)
		v.spared.Store(false)
	}
	if s == nil || v.shard != nil {
		return
	}
	v.shard = v.m.activity.shard(s.ID)
	v.shard.mu.Lock()
	defer v.shard.mu.Unlock()
	if v.next, v.shard.visits = v.shard.visits, v; v.next != nil {
		v.next.prev = v
	}
}

// Leave ends the visit.
func (v *Visit) Leave() {
	if v.shard == nil {
		return
	}
	v.shard.mu.Lock()
	defer v.shard.mu.Unlock()
	if v.next != nil {
		v.next.prev = v.prev
	}
	if v.prev != nil {
		v.prev.next = v.next
	} else {
		v.shard.visits = v.next
	}
	v.prev, v.next = nil, nil
}

func (sh *shard) each(f func(*Visit)) {
	var visits []*Visit
	sh.mu.Lock()
	for v := sh.visits; v != nil; v = v.next {
		visits = append(visits, v)
	}
	sh.mu.Unlock()
	for _, v := range visits {
		f(v)
	}
}

func (a *activity) each(f func(*Visit)) {
	for i := range a.shards {
		a.shards[i].each(f)
	}
}

// watch counts running requests as activity, and cuts those whose session has
// ended. It never waits for the store.
func (m *Manager) watch() {
	successors := m.ledger.takeSuccessors()
	now, epoch := m.Now(), m.epoch.Load()
	// A node that cannot hear of revocations must not keep streams open.
	cutOff := m.feed.cutOff()
	m.activity.each(func(v *Visit) {
		s := v.watched()
		if s == nil {
			return
		}
		id := s.ID
		for next, ok := successors[id]; ok; next, ok = successors[id] {
			id = next
			v.following.Store(&id)
		}
		switch {
		case m.ledger.denies(s) && !s.unconfirmed(), v.lost.Load():
			if v.watched() != nil { // else this request is the logout
				v.cut(m.ledger.revokes(s), cutOff)
			}
		case cutOff:
			v.Request.Cut(false)
		case v.following.Load() != nil, v.suspect.Load(), v.epoch.Load() != epoch, !v.keepAlive(s, now):
			if v.checking.CompareAndSwap(false, true) {
				go v.recheck(s.ID)
			}
		}
	})
}

// cut ends a request whose session has ended. Unless a revoke may be waiting for
// that, its response is spared one check, so that an ordinary page arrives whole.
func (v *Visit) cut(revoked, cutOff bool) {
	if revoked || cutOff || v.Request.Responding() && v.spared.Swap(true) {
		v.Request.Cut(revoked)
	}
}

// watched returns the session whose end would end the request.
func (v *Visit) watched() *Session {
	if s := v.successor.Load(); s != nil {
		return s
	}
	return v.Session()
}

// keepAlive counts the request as a use of s, and reports false if only the
// store can say whether the session is still alive.
func (v *Visit) keepAlive(s *Session, now int64) bool {
	if s.unconfirmed() {
		// A use would say that its token came back. That can wait until a
		// stream has lasted long enough to need it.
		return now < s.Created+s.idle/2 && !v.m.ledger.denies(s)
	}
	return now < v.m.activity.use(s, v.Policy, now, v.Passive)
}

// recheck asks the store about a running request's session, or the one that a
// login has put in its place.
func (v *Visit) recheck(id ID) {
	defer v.checking.Store(false)
	m, began := v.m, v.Session()
	following := v.following.Load()
	if following != nil {
		id = *following
	}
	epoch := m.epoch.Load()
	v.suspect.Store(false)
	s, err := m.load(id)
	if err == nil && s.unconfirmed() && !v.Passive && !m.ledger.denies(s) && m.Now() >= s.Created+s.idle/2 {
		s, err = m.confirm(s, v.Policy)
	}
	switch now := m.Now(); {
	case v.Session() != began: // the request has moved on by itself
	case errors.Is(err, ErrUnavailable), errors.Is(err, errReplaced): // its successor will be announced
		v.suspect.Store(true)
	case err != nil, m.ledger.denies(s), m.activity.use(s, v.Policy, now, true) <= now:
		v.lost.Store(true)
		v.cut(s != nil && m.ledger.revokes(s), false)
	default:
		v.successor.Store(s)
		v.following.CompareAndSwap(following, nil)
		v.epoch.Store(epoch)
	}
}
