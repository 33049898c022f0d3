package session

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/caddysessions/caddy-sessions/session/jar"
)

// Policy is what one site asks of its sessions.
type Policy struct {
	Idle, Lifetime time.Duration
	// MaxSessions limits one user's sessions in a tenant, unless it is zero.
	// A login over the limit evicts the oldest, or with Refuse is refused.
	MaxSessions int
	Refuse      bool
	// Sourced is true if something names the users.
	Sourced bool
	// Authenticated is true if that is Caddy's own authentication, which
	// needs no cookie.
	Authenticated bool
}

// Request is the HTTP request behind a Visit.
type Request interface {
	// Client returns its address and User-Agent.
	Client() (ip, userAgent string)
	// Responding reports whether its response has begun. Other goroutines call it.
	Responding() bool
	// Cut ends it, because its session has ended. Unless an operator revoked
	// the session, a request that has no response yet may be left to get one.
	// Cut is called from other goroutines, repeatedly, and must not block.
	Cut(revoked bool)
}

// Visit is one request's dealings with its session. Set the exported fields,
// call Enter, and call Leave when the request is over. Its methods are for one
// goroutine at a time, except Session.
type Visit struct {
	Request Request
	Policy  *Policy
	Tenant  string
	// Passive requests do not count as a use of the session.
	Passive bool

	// Reply is what the browser must be told.
	Reply Reply

	m       *Manager
	began   int64 // by clock.elapsed
	session atomic.Pointer[Session]
	last    *Session
	token   Token
	key     digest
	version uint64 // the latest that the browser has, or will have with Reply
	asked   int64  // when the user was last known, if Question found that long ago
	// late is set when a login has replaced the token's session, and over when
	// the session ended during the request.
	late, over bool

	// These belong to the watcher.
	shard      *shard
	prev, next *Visit
	successor  atomic.Pointer[Session] // a later state than session
	following  atomic.Pointer[ID]
	epoch      atomic.Uint64
	suspect    atomic.Bool
	checking   atomic.Bool
	lost       atomic.Bool
	spared     atomic.Bool
}

// Reply says which of our cookies a response must set.
type Reply struct {
	// Token is set when the token is new, or must be sent again.
	Token *Token
	// Extra is a token to be held beside the browser's own, and sent back in
	// Claim.Extra. It opens changes made beside those of another response.
	Extra *Token
	// Changed is set when the session has a new version, and Overlapped when
	// the request knew an older one than it changed: responses may then arrive
	// out of order.
	Changed, Overlapped bool
	// Ended is set when the browser's token is of no more use.
	Ended bool
}

// Claim is what a browser sent of our cookies.
type Claim struct {
	Token Token
	Extra []Token
	// Version is the session's version, as far as the browser knows.
	Version uint64
	// Unsure is set when the browser may have missed a later version.
	Unsure bool
}

// Enter starts a visit with no session.
func (m *Manager) Enter(v *Visit) {
	v.m, v.began = m, m.clock.elapsed()
	v.epoch.Store(m.epoch.Load())
}

// Session returns the visit's session, or nil.
func (v *Visit) Session() *Session { return v.session.Load() }

// Last returns the visit's session, or the one that it ended.
func (v *Visit) Last() *Session { return cmp.Or(v.Session(), v.last) }

// Jar returns the cookies that the visit's token opens.
func (v *Visit) Jar() jar.Jar {
	if s := v.Session(); s != nil && !v.over {
		if view := s.view(v.key, 0); view != nil {
			return view.cookies
		}
	}
	return nil
}

// Began returns the time at which the visit began.
func (v *Visit) Began() int64 { return v.m.clock.at(v.began) }

// Open gives the visit the session that the claim opens, if there is one.
func (v *Visit) Open(c *Claim) error {
	outcome, err := v.open(c)
	if err != nil {
		v.bind(nil)
		v.late = errors.Is(err, errReplaced)
		if outcome, err = Unknown, v.m.realError(err); err != nil {
			outcome = Failed
		}
	}
	v.m.opts.Observer.Lookup(outcome)
	return err
}

// realError returns nil for the errors that only mean "no session".
func (m *Manager) realError(err error) error {
	switch {
	case errors.Is(err, errUnreadable) && m.feed.split():
		// Another node can open it, so the browser must keep its token.
		return fmt.Errorf("%w: %w", ErrUnavailable, ErrSecretsDiffer)
	case errors.Is(err, errGone), errors.Is(err, errReplaced), errors.Is(err, errUnreadable):
		return nil
	}
	return err
}

func (v *Visit) open(c *Claim) (outcome Outcome, err error) {
	m := v.m
	if err := m.feed.await(v.began); err != nil {
		return Failed, err
	}
	v.token, v.key, v.version, v.late = c.Token, c.Token.digest(), c.Version, false
	now := v.Began()
	if s := m.cache.get(c.Token.ID); s != nil && s.Version >= c.Version && !c.Unsure && v.admit(s, now) == nil {
		return Hit, v.settle(s, c, now)
	}

	s, err := m.load(c.Token.ID)
	if err != nil {
		return Miss, err
	}
	if s.unconfirmed() && v.opens(s, now) && now < s.expires(s.seen) {
		if s, err = m.confirm(s, v.Policy); err != nil {
			v.Reply.Ended = errors.Is(err, ErrTooMany)
			return Miss, err
		}
	}
	if err := v.admit(s, now); err != nil {
		if m.ledger.hasEnded(s.ID) {
			_, _ = m.remove([]ID{s.ID}) // the store went back in time; it stays denied meanwhile
		}
		return Miss, err
	}
	return Miss, v.settle(s, c, now)
}

func (v *Visit) opens(s *Session, now int64) bool {
	return s.Tenant == v.Tenant && s.view(v.key, now) != nil && !v.m.ledger.denies(s)
}

// admit counts the visit as a use of s, if the token opens it and it is alive.
func (v *Visit) admit(s *Session, now int64) error {
	if !v.opens(s, now) {
		return errGone
	}
	switch left := v.m.activity.use(s, v.Policy, now, v.Passive) - now; {
	case left <= 0:
		return errGone
	case left < 2*watchInterval.Milliseconds() && !v.Passive && v.m.shared:
		// Other nodes would take it for expired before the next batch.
		return v.m.touch([]Term{v.m.term(s.ID, now, s.expires(now))})
	}
	return nil
}

// settle binds the visit, and takes up any token that is used for the first time.
func (v *Visit) settle(s *Session, c *Claim, now int64) error {
	v.bind(s)
	if len(c.Extra) == 0 && !s.view(v.key, now).pending {
		return nil
	}
	tokens := append([]Token{c.Token}, c.Extra...)
	var keys []digest
	for _, t := range tokens {
		keys = append(keys, t.digest())
	}
	var chosen digest
	err := v.edit(func(s *State) change {
		var changed bool
		if chosen, changed = s.adopt(keys, now); changed {
			return visible
		}
		return unchanged
	})
	if err != nil {
		return err
	}
	i := slices.Index(keys, chosen)
	if i < 0 || v.Session().view(chosen, now) == nil {
		return errGone
	}
	if v.token, v.key = tokens[i], chosen; i > 0 || len(c.Extra) > 0 && !v.Session().superseded(chosen) {
		v.Reply.Token = &v.token
	}
	return nil
}

// edit changes the visit's session.
func (v *Visit) edit(apply func(*State) change) error {
	var did change
	e := &edit{base: v.Session(), apply: func(s *State) change {
		did = apply(s)
		return did
	}}
	if err := v.m.update(e); err != nil {
		return err
	}
	s := e.result
	v.session.Store(s)
	if did != visible {
		return nil
	}
	v.Reply.Changed = true
	v.Reply.Overlapped = v.Reply.Overlapped || v.m.shared && e.before > v.version
	if v.version < s.Issued && !s.superseded(v.key) {
		v.Reply.Token = &v.token
	}
	v.version = s.Version
	return nil
}

// lose records that the session ended under the request, if that is what err says.
func (v *Visit) lose(err error) error {
	if err == nil || v.m.realError(err) != nil {
		return v.m.realError(err)
	}
	v.over, v.Reply = true, Reply{Ended: v.Reply.Ended}
	return nil
}

// Over reports whether the session ended during the request, or a login had
// replaced it. What the response set is then lost.
func (v *Visit) Over() bool { return v.over || v.late }

// Reopen drops the cookies that ended when the browser was closed.
func (v *Visit) Reopen() error {
	version := v.version
	return v.lose(v.edit(func(s *State) change {
		if version < s.Issued || !s.Transient() {
			return unchanged // a request beside this one was first
		}
		for i := range s.views {
			s.views[i].cookies = s.views[i].cookies.Without(isTransient)
		}
		return visible
	}))
}

// Question reports whether it falls to this visit to ask the app who the user
// is, because nobody in the fleet has for the given time.
func (v *Visit) Question(every time.Duration) (bool, error) {
	now := v.Began()
	due := func(s *State) bool { return now-s.Asked >= every.Milliseconds() }
	if !due(&v.Session().State) {
		return false, nil
	}
	var ours bool
	var asked int64
	err := v.edit(func(s *State) change {
		if ours = due(s); !ours {
			return unchanged
		}
		asked, s.Asked = s.Asked, now
		return quiet
	})
	if err != nil {
		return false, v.lose(err)
	}
	v.asked = asked
	return ours, nil
}
