package session

import (
	"context"
	"errors"
	"time"
)

const (
	sweepInterval = 2 * time.Second
	sweepSize     = 200
	// A session is swept this long after its term, when any use that a node
	// was holding back has been stored.
	sweepDelay = 500
	// A node that dies with a batch delays it by this much.
	sweepRetry = 15_000
)

// sweep removes expired sessions. Every node does so, and each session goes to
// the one that claims it, so the work does not grow with the fleet.
func (m *Manager) sweep() {
	for m.feed.leased(m.clock.elapsed()) {
		start := time.Now()
		now := m.Now() - sweepDelay
		ids, err := ask(m, "due", func(ctx context.Context) ([]ID, error) { return m.store.Due(ctx, now, now+sweepRetry, sweepSize) })
		// Resting for as long as a batch took leaves the store to requests.
		if err != nil || m.expire(ids, now) != nil || len(ids) < sweepSize || !m.sleep(time.Since(start)) {
			return
		}
	}
}

func (m *Manager) expire(ids []ID, now int64) error {
	records, err := m.records(ids)
	if err != nil {
		return err
	}
	var over []ID
	var extended []Term
	causes := make(map[ID]Cause)
	for _, r := range records {
		s, err := m.unseal(r)
		if err != nil {
			if errors.Is(err, errGone) || errors.Is(err, errReplaced) {
				over = append(over, r.ID)
			}
			continue // what this node cannot read is another's to judge
		}
		seen := m.activity.lastSeen(s)
		expires := s.expires(seen)
		if expires > now {
			extended = append(extended, m.term(s.ID, seen, expires))
			continue
		}
		switch over = append(over, s.ID); {
		case m.ledger.denies(s): // its end has been reported
		case expires == s.Deadline():
			causes[s.ID] = byLifetime
		default:
			causes[s.ID] = byIdle
		}
	}
	removed, err := m.remove(over)
	for _, s := range removed {
		if cause, ok := causes[s.ID]; ok {
			m.report(s, cause)
		}
	}
	return errors.Join(err, m.touch(extended))
}
