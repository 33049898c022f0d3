package session

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"slices"
)

// ErrNotFound is returned for an id that is no live session's.
var ErrNotFound = errors.New("no such session")

// Query selects a page of sessions. User and Tenant ignore letter case and
// outer spaces, and select everything when empty.
type Query struct {
	User, Tenant string
	// Limit is the most sessions on the page.
	Limit int
	// Cursor is the Next of the page before.
	Cursor string
}

// Page is the answer to a Query.
type Page struct {
	Sessions []Info `json:"sessions"`
	// Next is empty on the last page.
	Next string `json:"next"`
}

// Show returns one session.
func (m *Manager) Show(id ID) (Info, error) {
	if err := m.feed.await(m.clock.elapsed()); err != nil {
		return Info{}, err
	}
	s, err := m.load(id)
	if err := m.realError(err); err != nil {
		return Info{}, err
	}
	if s == nil || !m.alive(s) {
		return Info{}, ErrNotFound
	}
	return s.info(m.activity.lastSeen(s), m.Now()), nil
}

// List returns a page of sessions, oldest first within the page.
func (m *Manager) List(ctx context.Context, q Query) (Page, error) {
	var c cursor
	if data, err := base64.RawURLEncoding.DecodeString(q.Cursor); err != nil || len(data) > 0 && decode(data, &c) != nil {
		return Page{}, ErrBadCursor
	}
	if err := m.feed.await(m.clock.elapsed()); err != nil {
		return Page{}, err
	}
	p := pager{m: m, query: q, cursor: c}
	user, tenant := fold(q.User), fold(q.Tenant)
	var found []*Session
	for len(found) < q.Limit && !p.exhausted() {
		ids, err := p.take(min(q.Limit-len(found), pageSize))
		if err != nil {
			return Page{}, err
		}
		sessions, err := m.sessions(ids)
		if err = errors.Join(err, ctx.Err()); err != nil {
			return Page{}, err
		}
		for _, s := range sessions {
			if (user == "" || user == fold(s.User)) && (tenant == "" || tenant == fold(s.Tenant)) && m.alive(s) {
				found = append(found, s)
			}
		}
	}
	slices.SortFunc(found, byAge)
	page := Page{Sessions: make([]Info, len(found)), Next: p.next()}
	for i, s := range found {
		page.Sessions[i] = s.info(m.activity.lastSeen(s), m.Now())
	}
	return page, nil
}

// A cursor is a place in a listing. A store's scan cannot stop at an exact
// count, so the cursor carries what the last one returned too much.
type cursor struct {
	scan    string
	scanned bool // to its end
	surplus []ID
	// after stands in for surplus when a single answer had every session:
	// those up to this id have been listed.
	after ID
}

func (c *cursor) code(coder *coder) {
	coder.text(&c.scan)
	coder.flags(&c.scanned)
	coder.fixed(c.after[:])
	list(coder, &c.surplus, func(id *ID) { coder.fixed(id[:]) })
}

type pager struct {
	cursor
	m     *Manager
	query Query
	// whole is set when surplus is everything after the cursor's after.
	whole         bool
	read, matched int
}

func (p *pager) exhausted() bool { return p.scanned && len(p.surplus) == 0 }

// take returns up to n more ids.
func (p *pager) take(n int) ([]ID, error) {
	if len(p.surplus) == 0 {
		if err := p.fetch(n); err != nil {
			return nil, err
		}
	}
	n = min(n, len(p.surplus))
	ids := p.surplus[:n]
	if p.surplus = p.surplus[n:]; p.whole && n > 0 {
		p.after = ids[n-1]
	}
	return ids, nil
}

func (p *pager) fetch(n int) (err error) {
	var ids []ID
	first := p.scan == ""
	if p.query.User != "" {
		ids, err = p.m.userIDs(p.m.keys(), p.query.User, p.query.Tenant)
		p.scan = ""
	} else {
		// Ask for as many as should hold n of the tenant's.
		ids, p.scan, err = p.m.scan(Set{}, p.scan, min(n*(p.read+1)/(p.matched+1), 2*pageSize))
		p.read += len(ids)
		ids = ofTenant(ids, p.query.Tenant)
		p.matched += len(ids)
	}
	p.scanned = p.scan == ""
	p.whole = p.scanned && (first || p.query.User != "")
	p.surplus = slices.DeleteFunc(ids, func(id ID) bool { return compareIDs(id, p.after) <= 0 })
	slices.SortFunc(p.surplus, compareIDs)
	return err
}

func (p *pager) next() string {
	if p.exhausted() {
		return ""
	}
	c := p.cursor
	if p.whole {
		c = cursor{after: c.after}
	}
	return base64.RawURLEncoding.EncodeToString(encode(&c))
}

func (m *Manager) scan(set Set, cursor string, n int) (ids []ID, next string, err error) {
	err = m.call("scan", func(ctx context.Context) (err error) {
		ids, next, err = m.store.Scan(ctx, set, cursor, n)
		return err
	})
	return ids, next, err
}

// walk calls f with each page of the set's ids in a tenant, or in all.
func (m *Manager) walk(set Set, tenant string, f func([]ID) error) error {
	for cursor := ""; ; {
		ids, next, err := m.scan(set, cursor, pageSize)
		if err == nil {
			err = f(ofTenant(ids, tenant))
		}
		if cursor = next; err != nil || next == "" {
			return err
		}
	}
}

// userIDs returns the ids in a user's indexes, in a tenant or in all.
func (m *Manager) userIDs(keys Keys, user, tenant string) ([]ID, error) {
	var all []ID
	for _, k := range keys {
		err := m.walk(Set{User: new(k.userTag(user))}, tenant, func(ids []ID) error {
			all = append(all, ids...)
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	slices.SortFunc(all, compareIDs)
	return slices.Compact(all), nil
}

func ofTenant(ids []ID, tenant string) []ID {
	if tenant == "" {
		return ids
	}
	tag := tenantTag(tenant)
	return slices.DeleteFunc(ids, func(id ID) bool { return id.Tenant() != tag })
}

func compareIDs(a, b ID) int { return bytes.Compare(a[:], b[:]) }
