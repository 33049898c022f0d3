package session

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

// grace is how long the store keeps an expired session, for a node to report it.
const grace = time.Minute

var (
	errGone       = errors.New("the session has ended")
	errReplaced   = errors.New("a login has replaced the session")
	errUnreadable = errors.New("the session was sealed with a secret that this node lacks")
)

// unseal opens a record. Its errors say why there is no session in it.
func (m *Manager) unseal(r Record) (*Session, error) {
	switch {
	case len(r.Data) > 0 && r.Data[0] == formatReplaced:
		return nil, errReplaced
	case len(r.Data) == 0, r.Seen == 0: // a session outside its index could not be revoked
		return nil, errGone
	}
	plain, key := m.keys().open(r.Data, r.ID[:])
	if key == nil {
		m.meetUnreadable()
		return nil, errUnreadable
	}
	return assemble(r, key, plain)
}

// seal returns the session that a state makes, and its data.
func seal(id ID, key *key, state *State, seen int64) (*Session, []byte, error) {
	plain := encode(state)
	data := key.seal(plain, id[:])
	// Decoding it again lets go of the request and the response that the
	// state's strings point into.
	s, err := assemble(Record{ID: id, Data: data, Seen: seen}, key, plain)
	return s, data, err
}

func assemble(r Record, key *key, plain []byte) (*Session, error) {
	s := &Session{ID: r.ID, seen: r.Seen, key: key, revision: [RevisionSize]byte(r.Data), size: len(plain)}
	if err := decode(plain, &s.State); err != nil {
		return nil, fmt.Errorf("%w: session %s: %w", ErrUnavailable, r.ID, err)
	}
	return s, nil
}

func (m *Manager) records(ids []ID) ([]Record, error) {
	if len(ids) == 0 {
		return nil, nil
	}
	return ask(m, "load", func(ctx context.Context) ([]Record, error) { return m.store.Load(ctx, ids) })
}

// load reads a session from the store, and caches it if it may.
func (m *Manager) load(id ID) (s *Session, err error) {
	ticket := m.cache.ticket(id)
	records, err := m.records([]ID{id})
	if err == nil {
		s, err = m.unseal(records[0])
	}
	m.offer(id, ticket, s)
	return s, err
}

// offer caches s, unless another node could change what its token opens
// without this one knowing in time: a login replaces an anonymous session
// while the old token, in other hands, carries no sign of it.
func (m *Manager) offer(id ID, ticket, s *Session) {
	if s != nil && (s.unconfirmed() || m.shared && s.anonymous()) {
		s = nil
	}
	m.cache.redeem(id, ticket, s)
}

// sessions loads those of the ids that are sessions this node can read, and
// clears the indexes of those that are no more.
func (m *Manager) sessions(ids []ID) ([]*Session, error) {
	records, err := m.records(ids)
	if err != nil {
		return nil, err
	}
	var found []*Session
	var dangling []ID
	for _, r := range records {
		switch s, err := m.unseal(r); {
		case err == nil:
			found = append(found, s)
		case errors.Is(err, ErrUnavailable):
			return nil, err
		case errors.Is(err, errGone) && r.Data == nil:
			dangling = append(dangling, r.ID)
		}
	}
	_, _ = m.remove(dangling) // only tidying: the next reader tries again
	return found, nil
}

// remove deletes sessions, and returns those that no other call deleted first.
func (m *Manager) remove(ids []ID) ([]*Session, error) {
	if len(ids) == 0 {
		return nil, nil
	}
	data, err := ask(m, "remove", func(ctx context.Context) ([][]byte, error) { return m.store.Remove(ctx, ids) })
	for _, id := range ids {
		m.cache.drop(id)
	}
	var removed []*Session
	for i := range data {
		if s, err := m.unseal(Record{ID: ids[i], Data: data[i], Seen: 1}); err == nil {
			removed = append(removed, s)
		}
	}
	return removed, err
}

// end deletes sessions, and tells the other nodes within a second.
func (m *Manager) end(cause Cause, sessions ...*Session) error {
	m.announceEnd(sessions...)
	removed, err := m.remove(idsOf(sessions))
	for _, s := range removed {
		m.report(s, cause)
	}
	if err != nil || !m.shared {
		return err
	}
	return m.feed.sync()
}

func (m *Manager) announceEnd(sessions ...*Session) {
	var n notice
	now := m.Now()
	for _, s := range sessions {
		n.ended = append(n.ended, ended{s.ID, s.expires(now) + grace.Milliseconds()})
	}
	m.feed.publish(n)
}

func idsOf(sessions []*Session) []ID {
	ids := make([]ID, len(sessions))
	for i, s := range sessions {
		ids[i] = s.ID
	}
	return ids
}

func (m *Manager) term(id ID, seen, expires int64) Term {
	ttl := time.Duration(max(expires-m.Now(), 0)) * time.Millisecond
	return Term{ID: id, Seen: seen, Expires: expires, TTL: ttl + grace}
}

// An edit changes a session's state. Apply runs again, on the newer state,
// whenever another node's write comes first.
type edit struct {
	base  *Session
	apply func(*State) change

	result *Session
	// before is the version that the edit was finally applied to.
	before uint64
}

type change uint8

const (
	unchanged change = iota
	quiet            // nothing that the app or the browser can see
	visible
)

// update stores an edit. Edits of one session that arrive together share one write.
func (m *Manager) update(e *edit) error {
	ctx, cancel := context.WithTimeout(m.ctx, m.opts.Timeout)
	defer cancel()
	err := m.edits.Do(ctx, e.base.ID, e)
	if err != nil && errors.Is(err, ctx.Err()) {
		return fmt.Errorf("%w: update: %w", ErrUnavailable, ctx.Err())
	}
	return err
}

func (m *Manager) runEdits(id ID, edits []*edit) (err error) {
	s := edits[0].base
	if cached := m.cache.get(id); cached != nil && cached.Version >= s.Version {
		s = cached
	}
	for start := time.Now(); time.Since(start) < m.opts.Timeout; {
		if m.ledger.denies(s) {
			return errGone
		}
		next, err := m.rewrite(s, edits)
		if err != nil {
			return err
		}
		if next != nil {
			for _, e := range edits {
				e.result, e.before = next, s.Version
			}
			return nil
		}
		if s, err = m.load(id); err != nil {
			return err
		}
	}
	return fmt.Errorf("%w: update: too many writers", ErrUnavailable)
}

// rewrite applies the edits to s. It returns nil if s is no longer what is stored.
func (m *Manager) rewrite(s *Session, edits []*edit) (*Session, error) {
	state := s.State
	state.views = slices.Clone(state.views)
	state.Version++
	most := unchanged
	for _, e := range edits {
		most = max(most, e.apply(&state))
	}
	switch most {
	case unchanged:
		return s, nil
	case quiet:
		state.Version = s.Version
	}
	next, data, err := seal(s.ID, s.key, &state, s.seen)
	if err != nil {
		return nil, err
	}
	ok, err := ask(m, "update", func(ctx context.Context) (bool, error) { return m.store.Update(ctx, s.ID, s.revision[:], data) })
	if err != nil || !ok {
		m.cache.drop(s.ID)
		return nil, err
	}
	m.cache.update(next)
	if most == visible {
		m.feed.send(notice{changed: []changed{{s.ID, next.Version}}})
	}
	return next, nil
}
