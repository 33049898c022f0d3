package session

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"
)

// ErrSecretsDiffer is why revocations fail while nodes cannot read each other.
var ErrSecretsDiffer = errors.New("another running node has a different secret; give every node the same `secret` line, " +
	"and change secrets in two steps: `secret old new` everywhere, then `secret new old`")

// Filter selects sessions to revoke: IDs, or else User, Anonymous or All.
// Tenant and Except narrow the last three. Names ignore letter case and outer spaces.
type Filter struct {
	IDs       []ID
	User      string
	Anonymous bool
	All       bool

	Tenant string
	Except *ID
}

// Revoke ends sessions and returns how many. When it succeeds, no node accepts
// them any more. When it fails, some nodes may, and the call should be
// repeated. By names the caller in the audit log.
func (m *Manager) Revoke(f Filter, by string) (int, error) {
	key := factKey{tenant: fold(f.Tenant)}
	if f.Except != nil {
		key.except = string(f.Except[:])
	}
	var facts []fact
	var reason string
	switch {
	case len(f.IDs) > 0:
		reason = "id"
		for _, id := range f.IDs {
			facts = append(facts, fact{topic: topic{revokeID, string(id[:])}})
		}
	case fold(f.User) != "":
		reason, key.topic = "user", topic{revokeUser, fold(f.User)}
	case f.Anonymous:
		reason, key.kind = "anonymous", revokeAnonymous
	case f.All && key.tenant != "":
		reason, key.kind = "tenant", revokeAll
	case f.All:
		reason, key.kind = "all", revokeAll
	default:
		return 0, errors.New("the filter selects nothing")
	}
	if facts == nil {
		facts = []fact{{factKey: key}}
	}
	n, err := m.decree(facts, reason)
	m.audit("revoke", by, err, zap.String("reason", reason), zap.String("user", f.User), zap.String("tenant", f.Tenant), zap.Int("revoked", n))
	return n, err
}

// Block is a user who may not log in.
type Block struct {
	User    string    `json:"user"`
	Created time.Time `json:"created"`
	// Expires is zero for a block that lasts until it is lifted.
	Expires time.Time `json:"expires,omitzero"`
}

// Block revokes a user's sessions in every tenant, and refuses new ones for a
// time, or with zero until Unblock.
func (m *Manager) Block(user string, d time.Duration, by string) (int, error) {
	block := blockFact(user, forever)
	if d > 0 {
		block.until = max(d.Milliseconds(), 1)
	}
	n, err := m.decree([]fact{block, {topic: topic{revokeUser, block.subject}}}, "block")
	m.audit("block", by, err, zap.String("user", user), zap.Duration("for", d), zap.Int("revoked", n))
	return n, err
}

// Unblock lifts a block, and reports whether there was one.
func (m *Manager) Unblock(user, by string) (bool, error) {
	if err := m.feed.sync(); err != nil {
		return false, err
	}
	blocked := m.ledger.blocks(user, m.Now())
	// Even if there is none here, an earlier try may not have reached every node.
	_, err := m.decree([]fact{blockFact(user, 0)}, "")
	m.audit("unblock", by, err, zap.String("user", user))
	return blocked, err
}

func blockFact(user string, lasts int64) fact {
	return fact{topic: topic{blockUser, fold(user)}, label: strings.TrimSpace(user), until: lasts}
}

// Blocks returns the blocks in force, by name.
func (m *Manager) Blocks() ([]Block, error) {
	if err := m.feed.await(m.clock.elapsed()); err != nil {
		return nil, err
	}
	blocks, now := []Block{}, m.Now()
	for _, f := range m.ledger.all() {
		if f.kind == blockUser && now < f.until {
			b := Block{User: f.label, Created: utc(f.at)}
			if f.until != forever {
				b.Expires = utc(f.until)
			}
			blocks = append(blocks, b)
		}
	}
	slices.SortFunc(blocks, func(a, b Block) int { return cmp.Compare(a.User, b.User) })
	return blocks, nil
}

func (m *Manager) audit(action, by string, err error, fields ...zap.Field) {
	if fields = append(fields, zap.String("by", by)); err != nil {
		m.log().Error(action+" failed", append(fields, zap.Error(err))...)
	} else {
		m.log().Info(action, fields...)
	}
}

// decree dates the facts, makes them hold on every node, and deletes the
// sessions that they cover. A block comes with its length in until.
//
// The facts alone keep the sessions out, so it does not matter if the deletion
// is cut short, misses a session whose index was evicted, or is undone by a failover.
func (m *Manager) decree(facts []fact, reason string) (int, error) {
	now, err := m.syncClock()
	if err != nil {
		return 0, err
	}
	for i := range facts {
		f := &facts[i]
		switch f.at = now; {
		case f.kind != blockUser:
			// A denied session is not used, so it is gone after its idle timeout.
			f.until = now + max(day, (m.settings.Load().LongestIdle+grace).Milliseconds())
		case f.until != 0 && f.until != forever:
			f.until += now
		}
	}
	m.feed.publish(notice{facts: facts})
	m.watch()
	term, err := m.announce()
	if err != nil {
		return 0, err
	}
	m.saveLedger()

	var n int
	for _, f := range facts {
		err := m.purge(f, func(s *Session) {
			if n++; f.kind == revokeID || f.kind == revokeUser {
				m.report(s, Cause{Revoked, reason})
			} else {
				m.notify(s, Cause{Revoked, reason})
			}
		})
		if err != nil {
			return n, err
		}
	}
	return n, m.outwait(term)
}

// An announcement is the moment from which the log has had a node's facts.
type announcement struct {
	at   time.Time
	gaps uint64
}

func (m *Manager) announce() (announcement, error) {
	err := m.feed.sync()
	gaps := m.feed.gaps.Load()
	if err == nil {
		err = m.call("steady", m.store.Steady)
	}
	return announcement{time.Now(), gaps}, err
}

// outwait returns when every node has either read the facts or stopped serving.
func (m *Manager) outwait(a announcement) error {
	if !m.shared {
		m.sleep(3 * time.Millisecond) // so that the next login is dated after the facts
		return nil
	}
	// Three rounds outlast strangerMemory, so a node with another secret that
	// has just been stopped or corrected does not fail the call.
	var doubt error
	for range 3 {
		// The margin lets a node that is cut off close its streams.
		m.sleep(lease + watchInterval*3/2 - time.Since(a.at))
		again, err := m.announce()
		switch {
		case err != nil:
			return err
		case m.feed.split():
			doubt = ErrSecretsDiffer
		case again.gaps != a.gaps: // the log lost them, and has had them restored
			doubt = errors.New("the store keeps losing recent writes")
		default:
			return nil
		}
		a = again
	}
	return fmt.Errorf("%w: %w", ErrUnavailable, doubt)
}

// purge deletes the sessions that a fact covers, and passes each to removed,
// unless it had expired.
func (m *Manager) purge(f fact, removed func(*Session)) error {
	page := func(ids []ID) error {
		sessions, err := m.sessions(ids)
		if err != nil {
			return err
		}
		now := m.Now()
		sessions = slices.DeleteFunc(sessions, func(s *Session) bool { return !f.covers(s) })
		live := make(map[ID]bool, len(sessions))
		for _, s := range sessions {
			live[s.ID] = now < s.expires(m.activity.lastSeen(s))
		}
		sessions, err = m.remove(idsOf(sessions))
		for _, s := range sessions {
			if live[s.ID] {
				removed(s)
			}
		}
		return err
	}
	switch f.kind {
	case revokeID:
		return page([]ID{ID([]byte(f.subject))})
	case revokeUser:
		for _, k := range m.keys() {
			if err := m.walk(Set{User: new(k.userTag(f.subject))}, f.tenant, page); err != nil {
				return err
			}
		}
	case revokeAnonymous, revokeAll:
		return m.walk(Set{Anonymous: f.kind == revokeAnonymous}, f.tenant, page)
	}
	return nil
}

// enforce deletes again whatever this node knows to have ended, after the
// store may have gone back in time. It makes nodes that never knew forget it too.
func (m *Manager) enforce(facts []fact) {
	var back int
	var err error
	for page := range slices.Chunk(m.ledger.endedIDs(), pageSize) {
		var removed []*Session
		if removed, err = m.remove(page); err != nil {
			break
		}
		back += len(removed)
	}
	for _, f := range facts {
		if err == nil {
			err = m.purge(f, func(*Session) { back++ })
		}
	}
	if back > 0 {
		m.feed.publish(notice{flush: true})
		m.log().Warn("deleted ended sessions that the store had again", zap.Int("sessions", back))
	}
	if err != nil && m.sleep(time.Second) {
		m.workers.Go(func() { m.enforce(facts) })
	}
}
