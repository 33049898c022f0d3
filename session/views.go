package session

import (
	"slices"

	"github.com/caddysessions/caddy-sessions/session/jar"
)

// A view is a token, and the cookies that it opens.
//
// A new user starts a new session, but other logins stay within one: the same
// user's, and with no source any form post may be one. Their cookies go to a
// new view, whose token only that response carries. A browser thus gets the
// change if, and only if, it got the response, as it would from the app alone.
type view struct {
	key, parent digest
	// pending is true until the token is first used. Until then, cookies has
	// only the changes to the parent's.
	pending bool
	// until is when the token stops working, or zero.
	until   int64
	cookies jar.Jar
}

const (
	maxViews = 32
	// handover is how long a token works after its successor is first used.
	handover = 10_000
)

// view returns the view that a token opens, or nil.
func (s *State) view(key digest, now int64) *view {
	for i := range s.views {
		// The keys are digests, so the time of a comparison gives nothing away.
		if v := &s.views[i]; v.key == key && (v.until == 0 || now < v.until) {
			return v
		}
	}
	return nil
}

// superseded reports whether a newer token has been made from this one.
func (s *State) superseded(key digest) bool {
	return slices.ContainsFunc(s.views, func(v view) bool { return v.parent == key || v.key == key && v.until != 0 })
}

// store applies cookies to a view, and to its descendants where they have not
// changed the same cookie, so that a request in flight loses nothing.
func (s *State) store(v *view, cookies []jar.Cookie, now int64) {
	for i := range s.views {
		if child := &s.views[i]; child.parent == v.key && !child.pending {
			s.store(child, jar.Jar(cookies).Without(func(c jar.Cookie) bool {
				theirs, ours := child.cookies.Find(&c), v.cookies.Find(&c)
				return (theirs == nil) != (ours == nil) || ours != nil && theirs.Value != ours.Value
			}), now)
		}
	}
	v.cookies = v.cookies.With(cookies, now)
}

// branch adds a view that has the cookies on top of its parent's.
func (s *State) branch(parent, key digest, cookies []jar.Cookie, now int64) {
	s.views = slices.DeleteFunc(s.views, func(v view) bool { return v.until != 0 && v.until <= now })
	if len(s.views) >= maxViews {
		// Drop the oldest token that is on its way out, or else was never used.
		i := slices.IndexFunc(s.views, func(v view) bool { return v.until != 0 && v.key != parent })
		if i < 0 {
			i = slices.IndexFunc(s.views, func(v view) bool { return v.pending })
		}
		if i < 0 {
			i = slices.IndexFunc(s.views, func(v view) bool { return v.key != parent })
		}
		s.views = slices.Delete(s.views, i, i+1)
	}
	s.views = append(s.views, view{key: key, parent: parent, pending: true, cookies: jar.Changes(cookies, now)})
}

// adopt settles which of the tokens that a browser sent it goes on with, and
// gives that one the changes of the others. The first key is the token
// cookie's; the others came with responses that ran beside its own.
func (s *State) adopt(keys []digest, now int64) (chosen digest, changed bool) {
	v := s.view(keys[0], now)
	if v == nil {
		return keys[0], false
	}
	if i := slices.IndexFunc(s.views, func(c view) bool { return c.parent == v.key && slices.Contains(keys, c.key) }); i >= 0 {
		v = &s.views[i] // the response with the token's successor was lost
	}
	if v.pending {
		parent := s.view(v.parent, now)
		if parent == nil {
			return digest{}, false
		}
		v.cookies, v.pending, v.until, changed = parent.cookies.With(v.cookies, now), false, 0, true
		for i := range s.views {
			if o := &s.views[i]; o.until == 0 && (o == parent || o.parent == parent.key && o.pending) {
				o.until = now + handover
			}
		}
	}
	merged := func(o view) bool { return o.pending && slices.Contains(keys, o.key) }
	for _, o := range s.views {
		if merged(o) {
			v.cookies, changed = v.cookies.With(o.cookies, now), true
		}
	}
	chosen = v.key
	s.views = slices.DeleteFunc(s.views, merged)
	return chosen, changed
}

// fit grows the token's shape to carry the cookies, and reports whether it grew.
func (s *State) fit(cookies jar.Jar, now int64) bool {
	old := s.Shape
	for _, c := range cookies {
		if c.Mode != jar.Pass && !c.Expired(now) {
			s.Shape.Persistent = s.Shape.Persistent || c.Expires != 0
			s.Shape.CrossSite = s.Shape.CrossSite || c.SameSite == jar.None
		}
	}
	return s.Shape != old
}
