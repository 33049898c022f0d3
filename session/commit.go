package session

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/caddysessions/caddy-sessions/session/jar"
)

// The reasons for which a login is refused.
var (
	ErrBlocked  = errors.New("this user is blocked")
	ErrTooMany  = errors.New("this user has too many sessions; log out of one first")
	ErrLongName = fmt.Errorf("the user's name is longer than %d bytes", maxNameSize)
)

const (
	maxNameSize  = 1024
	maxAgentSize = 512
	// noteTTL is how long the token from before a login is told from an unknown one.
	noteTTL = 10 * time.Second
)

// Change is what a response did.
type Change struct {
	// Cookies are those that it set, passed ones too.
	Cookies []jar.Cookie
	// Decisive is set for a redirect, and for the answer to a request that is
	// not a GET: the responses that log people in.
	Decisive bool
	// Embedded is set for a request from within another site's page.
	Embedded bool

	Verdict Verdict
	// User goes with the verdict Answered. Empty means nobody.
	User string
	// Overdue is set when the verdict answers Visit.Question, and so may be
	// about a login of some time ago.
	Overdue bool
}

// Verdict is what the user source had to say.
type Verdict uint8

// The verdicts.
const (
	Unasked Verdict = iota
	Answered
	// Open means that there may have been a login or a logout.
	Open
)

// Commit stores a change before the response is sent, and fills in v.Reply.
// It may be called more than once.
func (v *Visit) Commit(c Change) error {
	if v.over {
		return nil
	}
	s := v.Session()
	var user string
	if s != nil {
		user = s.User
	}
	switch {
	case c.Verdict == Answered && c.User == "" && user != "":
		return v.lose(v.disown(c))
	case c.Verdict == Answered && c.User != user:
		return v.lose(v.succeed(c))
	case v.late:
		return nil
	case s == nil, c.Verdict == Open && user == "":
		// A login that is yet to be named needs a new token like any other.
		c.User = ""
		return v.lose(v.succeed(c))
	}
	return v.lose(v.store(c))
}

// disown ends a session whose user the app says is gone, unless the app may
// only have been shown a cookie that it retired when the user logged in again.
func (v *Visit) disown(c Change) error {
	s, err := v.m.load(v.Session().ID)
	if err != nil {
		return v.Logout()
	}
	switch view := s.view(v.key, 0); {
	case view == nil, view.until != 0 && view.until-handover <= v.Began():
		return errGone // the browser had moved on to a newer token
	case !s.superseded(v.key), loginEffect(view.cookies, c.Cookies, v.m.Now()) != 0:
		return v.Logout()
	}
	c.Verdict = Unasked
	return v.store(c)
}

// loginEffect reports whether cookies replace or delete those that a login set.
func loginEffect(j jar.Jar, cookies []jar.Cookie, now int64) jar.Effect {
	return j.Without(func(c jar.Cookie) bool { return c.Rank != jar.Login }).Effect(cookies, now, 0) & (jar.Replaced | jar.Deleted)
}

// rotates reports whether a change to the jar calls for a new token. An app
// shuts out a stolen cookie by replacing it, so a stolen token must not follow.
func (v *Visit) rotates(j jar.Jar, c Change, effect jar.Effect, now int64) bool {
	switch {
	case !c.Decisive, v.Policy.Authenticated:
		return false
	case !v.Policy.Sourced:
		return effect&(jar.Added|jar.Replaced) != 0
	}
	return v.Session().User != "" && loginEffect(j, c.Cookies, now)&jar.Replaced != 0
}

// Logout ends the visit's session, without cutting the visit itself.
func (v *Visit) Logout() error {
	s := v.Session()
	if s == nil {
		return nil
	}
	v.bind(nil)
	v.last = s
	if err := v.m.end(byLogout, s); err != nil {
		return err
	}
	v.Reply = Reply{Ended: true}
	return nil
}

// Admissible returns ErrBlocked if the user is blocked.
func (v *Visit) Admissible(user string) error {
	if err := v.m.feed.await(v.began); err != nil {
		return err
	}
	if v.m.ledger.blocks(user, v.Began()) {
		return ErrBlocked
	}
	return nil
}

// store applies a change to the visit's session.
func (v *Visit) store(c Change) error {
	now, key, began := v.m.Now(), v.key, v.Began()
	var next *Token
	var beside, emptied bool
	apply := func(s *State) change {
		next, emptied = nil, false
		view := s.view(key, began)
		if view == nil {
			return unchanged
		}
		effect := view.cookies.Effect(c.Cookies, now, s.Deadline())
		doubt := s.Doubt
		switch {
		case c.Verdict == Answered:
			s.Doubt = 0
		case c.Verdict == Open && doubt == 0:
			s.Doubt, s.Asked = began, 0
		}
		if effect == 0 && s.Doubt == doubt {
			return unchanged
		}
		if c.Verdict == Answered {
			s.Asked = now
		}
		transient := s.Transient()
		if beside = s.superseded(key); v.rotates(view.cookies, c, effect, now) {
			next = new(newToken(v.token.ID))
			s.branch(key, next.digest(), c.Cookies, now)
		} else {
			s.store(view, c.Cookies, now)
			emptied = effect&jar.Deleted != 0 && view.cookies.Empty() && view.until == 0
		}
		if s.fit(c.Cookies, now) || s.Shape.Persistent && !transient && s.Transient() {
			s.Issued = s.Version
		}
		return visible
	}
	if len(c.Cookies) == 0 && c.Verdict != Open && v.Session().Doubt == 0 {
		return nil
	}
	if err := v.edit(apply); err != nil {
		return err
	}
	switch {
	case emptied && !v.Policy.Authenticated:
		return v.Logout()
	case next != nil && beside:
		v.Reply.Extra = next
	case next != nil:
		v.Reply.Token = next
	}
	return nil
}

// succeed starts a session for c.User, in the place of the visit's if it has one.
func (v *Visit) succeed(c Change) error {
	m, old := v.m, v.Session()
	if old == nil && c.User == "" && (jar.Jar{}).With(c.Cookies, m.Now()).Empty() {
		return nil
	}
	if err := m.feed.await(m.clock.elapsed()); err != nil {
		return err
	}
	key, now := m.keys()[0], m.Now()
	token := newToken(newID(tenantTag(v.Tenant), key.userTag(c.User)))
	state := v.draft(c, now)

	var cookies jar.Jar
	if old != nil {
		var err error
		if cookies, err = v.retire(old, token.ID); err != nil {
			return err
		}
		v.Reply = Reply{Ended: true}
	}
	switch {
	case m.ledger.blocks(c.User, now) && c.User != "":
		return ErrBlocked
	case len(c.User) > maxNameSize:
		return ErrLongName
	}
	if cookies = carry(cookies, c, now); cookies.Empty() && !v.Policy.Authenticated {
		return nil
	}
	state.views = []view{{key: token.digest(), cookies: cookies}}
	state.fit(cookies, now)
	state.Shape.Partitioned = c.Embedded && cookies.Holds(func(c jar.Cookie) bool { return c.Partitioned })

	s, err := m.create(token.ID, key, state, v.Policy)
	if err != nil {
		v.Reply.Ended = v.Reply.Ended && !errors.Is(err, ErrUnavailable)
		return err
	}
	if old != nil && old.User == "" {
		m.feed.publish(notice{moved: []moved{{old.ID, s.ID}}})
	}
	v.token, v.key, v.version, v.late = token, token.digest(), s.Version, false
	v.Reply = Reply{Token: &v.token}
	v.bind(s)
	return nil
}

// draft returns the state of a new session, without its cookies.
func (v *Visit) draft(c Change, now int64) *State {
	ip, agent := v.Request.Client()
	p := v.Policy
	s := &State{
		Tenant:      v.Tenant,
		User:        c.User,
		IP:          ip,
		UserAgent:   shortenAgent.Replace(strings.ToValidUTF8(agent[:min(len(agent), maxAgentSize)], "\uFFFD")),
		Created:     now,
		Version:     1,
		Issued:      1,
		Asked:       now,
		since:       v.Began(),
		idle:        min(p.Idle, p.Lifetime).Milliseconds(),
		lifetime:    p.Lifetime.Milliseconds(),
		sourced:     p.Sourced,
		provisional: p.Authenticated,
	}
	if old := v.Session(); old != nil && old.Doubt != 0 {
		s.since = old.Doubt
	} else if c.Overdue && v.asked != 0 {
		s.since = v.asked
	}
	if c.Verdict == Open {
		s.Doubt = s.since
	}
	return s
}

// carry returns the jar of a new session: what the old one had, and what the
// response set. At a login, those are the cookies to evict last.
func carry(old jar.Jar, c Change, now int64) jar.Jar {
	if c.User == "" {
		return old.With(c.Cookies, now)
	}
	raise := func(cookies []jar.Cookie, rank jar.Rank) jar.Jar {
		raised := append(jar.Jar(nil), cookies...)
		for i := range raised {
			raised[i].Rank = max(raised[i].Rank, rank)
		}
		return raised
	}
	return raise(old.With(raise(c.Cookies, jar.Login), now), jar.Likely)
}

// retire ends the session that a login replaces, and returns the cookies that
// carry over. Of two logins from one session, only one gets them.
func (v *Visit) retire(old *Session, successor ID) (jar.Jar, error) {
	m := v.m
	if m.ledger.denies(old) {
		return nil, errGone
	}
	note := append([]byte{formatReplaced}, successor[:]...)
	data, err := ask(m, "replace", func(ctx context.Context) ([]byte, error) { return m.store.Replace(ctx, old.ID, note, noteTTL) })
	m.cache.drop(old.ID)
	if err == nil && !bytes.Equal(data, note) { // else the call took effect twice
		old, err = m.unseal(Record{ID: old.ID, Data: data, Seen: old.seen})
	}
	if err != nil {
		return nil, err
	}
	v.bind(nil)
	m.report(old, bySuccessor)
	if old.User == "" {
		if view := old.view(v.key, 0); view != nil {
			return view.cookies, nil
		}
		return nil, nil
	}
	// Other nodes may have the old user's session in their cache, and the app
	// may now take its cookies for the new user.
	m.announceEnd(old)
	if !m.shared {
		return nil, nil
	}
	if err := m.feed.sync(); err != nil {
		return nil, err
	}
	m.sleep(lease)
	return nil, nil
}
