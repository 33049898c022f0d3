package session_test

import (
	"errors"
	"testing"
	"time"

	"github.com/caddysessions/caddy-sessions/session"
)

const strangeSecret = "a-secret-that-nobody-else-has"

func TestRevokesFailForAsLongAsSecretsDiffer(t *testing.T) {
	// The second can read the fleet, which cannot read it.
	for _, secrets := range [][]string{{strangeSecret}, {strangeSecret, oldSecret}} {
		inFleet(t, func(f *fleet) {
			nodes := []*node{f.start("a"), f.start("b"), f.start("c", secrets...), f.start("d", secrets...)}
			for i := range 20 {
				time.Sleep(time.Duration(i) * 130 * time.Millisecond)
				_, err := nodes[i%len(nodes)].Revoke(session.Filter{User: "alice"}, "test")
				f.expect("secrets differ", errors.Is(err, session.ErrSecretsDiffer), true)
			}

			logged := func() int { return len(must(f.store.Load().Read(f.Context(), "", 1<<20, 0))) }
			before := logged()
			time.Sleep(time.Minute)
			f.expect("a node says hello at most once a poll", logged()-before <= len(nodes)*60*1000/450, true)
		})
	}
}

func TestARevokeSucceedsOnceTheWrongSecretHasGone(t *testing.T) {
	for name, mend := range map[string]func(*node){
		"stopped":   func(n *node) { n.stop() },
		"corrected": func(n *node) { n.Configure(settings(oldSecret)) },
	} {
		for wait := time.Second; wait < 3*time.Second; wait += 170 * time.Millisecond {
			inFleet(t, func(f *fleet) {
				a := f.start("a")
				a.login("alice")
				wrong := f.start("wrong", strangeSecret)
				time.Sleep(wait)
				mend(wrong)
				n, err := a.Revoke(session.Filter{User: "alice"}, "test")
				f.expect(name+": error", err, nil)
				f.expect(name+": revoked", n, 1)
			})
		}
	}
}
