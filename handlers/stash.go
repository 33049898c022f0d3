package handlers

import (
	"cmp"

	"github.com/caddysessions/caddy-sessions/session"
	"github.com/caddysessions/caddy-sessions/session/jar"
)

// A cross-site request may lack a token that the browser has. If its response
// starts a session, as the post back from an identity provider does, the new
// token must not overwrite that one. So it is stashed under another name, until
// a request shows both and one of the two sessions can be chosen.

// openSession gives the visit its session, and chooses the keyring to reply on.
func (e *exchange) openSession() error {
	e.keys = &e.main
	if err := e.main.opens(&e.visit); err != nil {
		return err
	}
	switch {
	case e.context.withholdsLax && !e.main.hasToken:
		e.keys = e.stashed()
		return e.stash.opens(&e.visit)
	case e.stash != nil && e.stash.hasToken && !e.context.withholdsLax:
		return e.unstash()
	}
	return nil
}

func (e *exchange) stashed() *keyring {
	if e.stash == nil {
		e.stash = &keyring{name: e.main.name + stashSuffix}
	}
	return e.stash
}

func (e *exchange) unstash() error {
	other := &session.Visit{Request: e, Policy: e.visit.Policy, Tenant: e.visit.Tenant}
	e.manager.Enter(other)
	defer other.Leave()
	if err := e.stash.opens(other); err != nil {
		return err
	}
	own, stashed := e.visit.Session(), other.Session()
	if stashed == nil {
		e.dropStash = true
		return nil
	}

	// A login wins. Where no source can tell, a redirect is taken for one.
	stashWins := own == nil || stashed.User != "" || stashed.Doubt != 0 || own.User == "" && e.stash.landed
	loser := other
	if stashWins {
		loser = &e.visit
	}
	var spare jar.Jar
	if s := loser.Session(); s != nil && s.User == "" && s.Doubt == 0 {
		spare = loser.Jar()
	}
	if err := loser.Logout(); err != nil {
		return err
	}
	if stashWins {
		if err := e.stash.opens(&e.visit); err != nil {
			return err
		}
		e.main.claim.Version, e.main.open = e.stash.claim.Version, e.stash.open
		e.main.lax, e.main.strict = e.main.lax || e.stash.lax, e.main.strict || e.stash.strict
		e.visit.Reply = session.Reply{Token: cmp.Or(other.Reply.Token, &e.stash.claim.Token)}
	}
	e.dropStash = true
	kept := e.visit.Jar()
	return e.visit.Commit(session.Change{Cookies: spare.Without(func(c jar.Cookie) bool { return kept.Find(&c) != nil })})
}
