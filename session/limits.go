package session

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
)

const (
	defaultMaxAnonymous = 100_000
	// Anonymous sessions may fill this part of the store's memory. Each takes
	// its record, and about recordOverhead for its keys and indexes.
	anonymousShare = 4
	recordOverhead = 700

	// maxPerUser bounds one user's sessions in a tenant where max_sessions does not.
	maxPerUser = 1000
)

// create stores a new session, and makes room for it.
func (m *Manager) create(id ID, key *key, state *State, p *Policy) (*Session, error) {
	s, data, err := seal(id, key, state, state.Created)
	if err != nil {
		return nil, err
	}
	if m.ledger.denies(s) {
		return nil, errGone // revoked while the login was under way
	}
	if s.anonymous() {
		// The mean rises fast and falls slowly, which errs towards a low cap.
		mean, size := m.anonymousSize.Load(), int64(len(data))
		m.anonymousSize.Store(max(mean+(size-mean)/8, mean+(size-mean)/128))
	}
	ticket := m.cache.ticket(id)
	if err := m.enrol(s, data, p); err != nil {
		m.cache.drop(id)
		return nil, err
	}
	if p.MaxSessions > 0 && m.shared {
		m.cache.drop(id) // a login on another node may be evicting it already
	} else {
		m.offer(id, ticket, s)
	}
	if s.User == "" {
		m.report(s, byCookie)
	} else {
		m.report(s, byLogin)
	}
	return s, nil
}

// confirm records that a session's token has come back.
func (m *Manager) confirm(s *Session, p *Policy) (*Session, error) {
	s = &Session{ID: s.ID, State: s.State, seen: max(m.Now(), s.Created+1), key: s.key, revision: s.revision, size: s.size}
	return s, m.enrol(s, nil, p)
}

// enrol stores a session's standing, with data if it is new, and applies the limits.
func (m *Manager) enrol(s *Session, data []byte, p *Policy) error {
	// A session that is not confirmed displaces nobody, but may be refused.
	limited := p.MaxSessions > 0 && s.User != "" && (p.Refuse || !s.unconfirmed())
	e := Enrolment{
		Term:      m.term(s.ID, s.seen, s.expires(s.seen)),
		Data:      data,
		Place:     s.place(),
		MaxQueue:  m.maxAnonymous(),
		WantPeers: limited,
	}
	roll, err := ask(m, "enrol", func(ctx context.Context) (Roll, error) { return m.store.Enrol(ctx, e) })
	if err == nil && roll.Count == 0 {
		return errGone
	}
	if err == nil && limited {
		err = m.limit(s, roll.Peers, p)
	}
	if err != nil {
		if data != nil { // no browser will get its token
			go func() { _, _ = m.remove([]ID{s.ID}) }()
		}
		return err
	}

	// If making room fails, the next session tries again.
	evicted, _ := m.remove(roll.Overflow)
	for _, s := range evicted {
		m.notify(s, byAnonymousCap)
	}
	// An index far over the bound is a name that many tenants have.
	if bound := max(maxPerUser, p.MaxSessions); roll.Count > bound && (roll.Count <= bound*11/10 || rand.N(100) == 0) {
		_ = m.prune(s, bound)
	}
	return nil
}

func (m *Manager) maxAnonymous() int {
	if n := m.settings.Load().MaxAnonymous; n > 0 {
		return n
	}
	if limit := m.monitor.memoryLimit.Load(); limit > 0 {
		each := m.anonymousSize.Load()*5/4 + recordOverhead // the allocator rounds up
		return int(min(limit/anonymousShare/each+1, defaultMaxAnonymous))
	}
	return defaultMaxAnonymous
}

// limit applies max_sessions. The peers are those that were enrolled before s,
// which orders parallel logins: each decides only about earlier ones, and all
// decide alike.
func (m *Manager) limit(s *Session, peers []Record, p *Policy) error {
	seen := make(map[ID]int64, len(peers))
	var ids []ID
	for _, r := range peers {
		seen[r.ID], ids = r.Seen, append(ids, r.ID)
	}
	others, err := m.fellows(s, ids, s.key)
	if err != nil {
		return err
	}
	others = slices.DeleteFunc(others, func(o *Session) bool {
		then, peer := seen[o.ID]
		return o.unconfirmed() || o.provisional && peer && then <= o.Created
	})
	excess := len(others) + 1 - p.MaxSessions
	switch {
	case excess <= 0:
		return nil
	case p.Refuse:
		if _, err := m.remove([]ID{s.ID}); err != nil {
			return err
		}
		return ErrTooMany
	}
	slices.SortFunc(others, byAge)
	return m.end(byMaxSessions, others[:excess]...)
}

// prune brings a user's sessions well under the bound. The device with the
// most sessions loses its own, so a script that keeps logging in does not log
// the user's browser out.
func (m *Manager) prune(s *Session, bound int) error {
	others, err := m.fellows(s, nil, nil)
	if err != nil || len(others) < bound {
		return err
	}
	type device struct{ ip, agent string }
	count := make(map[device]int)
	for _, o := range others {
		count[device{o.IP, o.UserAgent}]++
	}
	// Among equals, those never used go first, then those idle for longest.
	used := make(map[ID]int64, len(others))
	for _, o := range others {
		used[o.ID] = m.activity.lastSeen(o) - o.Created
	}
	slices.SortFunc(others, func(a, b *Session) int {
		return cmp.Or(
			cmp.Compare(count[device{b.IP, b.UserAgent}], count[device{a.IP, a.UserAgent}]),
			cmp.Compare(min(used[a.ID], 1), min(used[b.ID], 1)),
			cmp.Compare(a.Created+used[a.ID], b.Created+used[b.ID]))
	})
	return m.end(byUserCap, others[:len(others)-bound*9/10]...)
}

// fellows returns the other live sessions of exactly the user and tenant of s:
// the ids, and those indexed under every key but known.
func (m *Manager) fellows(s *Session, ids []ID, known *key) ([]*Session, error) {
	keys := slices.DeleteFunc(slices.Clone(m.keys()), func(k *key) bool { return known != nil && k.fingerprint == known.fingerprint })
	more, err := m.userIDs(keys, s.User, s.Tenant)
	if err != nil {
		return nil, err
	}
	var fellows []*Session
	for page := range slices.Chunk(append(ids, more...), pageSize) {
		sessions, err := m.sessions(page)
		if err != nil {
			return nil, err
		}
		for _, o := range sessions {
			if o.ID != s.ID && o.User == s.User && o.Tenant == s.Tenant && m.alive(o) {
				fellows = append(fellows, o)
			}
		}
	}
	return fellows, nil
}

func (m *Manager) alive(s *Session) bool {
	return m.Now() < s.expires(m.activity.lastSeen(s)) && !m.ledger.denies(s)
}

func byAge(a, b *Session) int {
	return cmp.Or(cmp.Compare(a.Created, b.Created), compareIDs(a.ID, b.ID))
}
