package session

import (
	"maps"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/caddysessions/caddy-sessions/session/jar"
)

// namesPerRank bounds the names that one site has of each rank. Ordinary names
// make room for new ones, oldest first. Higher ranks never do, so no flood
// sheds the names that logins use.
const namesPerRank = 256

// names are the cookie names that each site is known to keep.
type names struct {
	sites sync.Map // site → *siteNames
}

// siteNames is read without a lock, and copied under the ledger's to change it.
type siteNames struct {
	atomic.Pointer[map[string]*fact]
}

func (n *names) site(site string) *siteNames {
	s, ok := n.sites.Load(site)
	if !ok {
		empty := new(siteNames)
		empty.Store(&map[string]*fact{})
		s, _ = n.sites.LoadOrStore(site, empty)
	}
	return s.(*siteNames)
}

func (n *names) add(f fact) bool {
	site := n.site(f.tenant)
	known := *site.Load()
	var count [jar.Login + 1]int
	var oldest *fact
	for _, o := range known {
		if o.subject == f.subject {
			continue
		}
		if count[o.rank]++; o.rank == jar.Ordinary && (oldest == nil || o.at < oldest.at) {
			oldest = o
		}
	}
	for f.rank = min(f.rank, jar.Login); f.rank > jar.Ordinary && count[f.rank] >= namesPerRank; {
		f.rank--
	}
	if old := known[f.subject]; old != nil {
		f.at, f.until, f.rank = max(f.at, old.at), max(f.until, old.until), max(f.rank, old.rank)
		if old.mode == jar.Hide {
			f.mode = jar.Hide // nodes that learned it differently agree on the safer
		}
		if f == *old {
			return false
		}
	}
	known = maps.Clone(known)
	if f.rank == jar.Ordinary && count[f.rank] >= namesPerRank {
		delete(known, oldest.subject)
	}
	f.subject, f.tenant = strings.Clone(f.subject), strings.Clone(f.tenant)
	known[f.subject] = &f
	site.Store(&known)
	return true
}

func (n *names) forget(now int64) {
	for _, site := range n.sites.Range {
		known := maps.Clone(*site.(*siteNames).Load())
		maps.DeleteFunc(known, func(_ string, f *fact) bool { return f.forgotten(now) })
		site.(*siteNames).Store(&known)
	}
}

func (n *names) all() []fact {
	var all []fact
	for _, site := range n.sites.Range {
		for _, f := range *site.(*siteNames).Load() {
			all = append(all, *f)
		}
	}
	return all
}

// Names are the kept cookie names that the fleet has learned for one site.
// They are compared as jar.FoldName returns them.
type Names struct {
	m     *Manager
	site  string
	known []*siteNames
}

// Names returns the names of a site. Of its aliases, of which there must be at
// least one, all are read and the first is written to.
func (m *Manager) Names(aliases []string) *Names {
	n := &Names{m: m, site: aliases[0]}
	for _, alias := range aliases {
		n.known = append(n.known, m.ledger.names.site(alias))
	}
	return n
}

func (n *Names) find(folded string) *fact {
	for _, site := range n.known {
		if f := (*site.Load())[folded]; f != nil {
			return f
		}
	}
	return nil
}

// Mode returns how a name is kept, or jar.Pass if it is not known to be.
func (n *Names) Mode(folded string) jar.Mode {
	if f := n.find(folded); f != nil {
		return f.mode
	}
	return jar.Pass
}

// Learn tells the fleet that the site keeps a name.
func (n *Names) Learn(folded string, mode jar.Mode, rank jar.Rank) {
	now := n.m.Now()
	if f := n.find(folded); f != nil && f.rank >= rank && now < f.at+day {
		return
	}
	until := now + 30*day
	if rank == jar.Login {
		until = now + 400*day // as long as a browser keeps a cookie
	}
	key := factKey{topic: topic{cookieName, folded}, tenant: n.site}
	n.m.feed.publish(notice{facts: []fact{{factKey: key, at: now, until: until, mode: mode, rank: rank}}})
}

// Current reports whether the node has heard of every name that the fleet
// knew a second ago. It does not wait for a store that is known to be down.
func (n *Names) Current() bool {
	f := n.m.feed
	began := n.m.clock.elapsed()
	return f.leased(began) || f.failure() == nil && f.await(began) == nil
}
