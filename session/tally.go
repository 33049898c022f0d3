package session

import "sync/atomic"

// Tally follows how one user source fares on this node, for Health.
type Tally struct {
	misses  atomic.Int64
	matched atomic.Bool
}

// Tally returns the tally of a source, which Health describes with the label.
// New settings start new tallies.
func (m *Manager) Tally(label string) *Tally {
	t, _ := m.tallies.LoadOrStore(label, new(Tally))
	return t.(*Tally)
}

// Match records that the source has named a user.
func (t *Tally) Match() {
	if !t.matched.Load() { // a load, unlike a store, leaves other cores' caches alone
		t.matched.Store(true)
	}
}

// Miss records a response that looked like a login, but named nobody.
func (t *Tally) Miss() { t.misses.Add(1) }
