package session_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/caddysessions/caddy-sessions/session"
	"github.com/caddysessions/caddy-sessions/session/jar"
)

func TestFilters(t *testing.T) {
	for want, filter := range map[string]func(first session.ID) session.Filter{
		".AABV": func(id session.ID) session.Filter { return session.Filter{IDs: []session.ID{id}} },
		"...BV": func(session.ID) session.Filter { return session.Filter{User: " ÁLICE "} },
		"..ABV": func(session.ID) session.Filter { return session.Filter{User: "álice", Tenant: "EXAMPLE.com"} },
		"A..BV": func(id session.ID) session.Filter { return session.Filter{User: "a\u0301lice", Except: &id} },
		"AAAB.": func(session.ID) session.Filter { return session.Filter{Anonymous: true} },
		"..A..": func(session.ID) session.Filter { return session.Filter{All: true, Tenant: "example.com"} },
		".....": func(session.ID) session.Filter { return session.Filter{All: true} },
	} {
		inFleet(t, func(f *fleet) {
			a, b := f.start("a"), f.start("b")
			browsers := []*browser{a.login("álice"), a.login("Álice"), a.loginWith(&browser{tenant: ".other"}, "álice"), a.login("bob"), a.login("")}
			for _, browser := range browsers {
				browser.sees(b)
			}
			n := must(a.Revoke(filter(browsers[0].claim.Token.ID), "test"))
			got := []byte("AAABV")
			for i, browser := range browsers {
				if browser.sees(b) == "" {
					got[i] = '.'
					n--
				}
			}
			f.expect("who is left", string(got), want)
			f.expect("the count, less those gone", n, 0)
			f.expect("a new login", a.login("álice").sees(b), "sid=álice")
		})
	}
}

func TestANodeThatIsCutOffStopsServing(t *testing.T) {
	inFleet(t, func(f *fleet) {
		a, b := f.start("a"), f.start("b")
		alice := a.login("alice")
		stream := must(alice.enter(b))
		defer stream.Leave()
		b.link.down.Store(true)

		must(a.Revoke(session.Filter{User: "alice"}, "test"))
		f.expect("stream cut", alice.cut.Load(), true)
		_, err := alice.request(b, session.Change{})
		f.expect("unavailable", errors.Is(err, session.ErrUnavailable), true)
		_, err = b.Revoke(session.Filter{User: "bob"}, "test")
		f.expect("its own revocations fail", errors.Is(err, session.ErrUnavailable), true)

		b.link.down.Store(false)
		time.Sleep(time.Second)
		f.expect("once it is back", alice.sees(b), "")
	})
}

func TestARevocationCoversALoginUnderWay(t *testing.T) {
	inFleet(t, func(f *fleet) {
		a, b := f.start("a"), f.start("b")
		thief := new(browser)
		v := must(thief.enter(b))
		time.Sleep(time.Second)
		must(a.Revoke(session.Filter{User: "alice"}, "test"))
		f.expect("error", v.Commit(loginAs("alice")), nil)
		thief.leave(v)
		f.expect("token", thief.claim == nil, true)
		f.expect("sessions", len(a.list(session.Query{})), 0)
	})
}

func refused(n *node, user string) bool {
	_, err := new(browser).request(n, loginAs(user))
	return errors.Is(err, session.ErrBlocked)
}

func TestBlocks(t *testing.T) {
	inFleet(t, func(f *fleet) {
		a, away := f.start("a"), f.start("away")
		a.login("alice")
		f.expect("revoked", must(a.Block("ALICE", 0, "test")), 1)
		must(a.Block("bob", time.Minute, "test"))
		must(a.Block("carol", 0, "test"))
		f.expect("blocked", refused(away, "alice") && refused(away, "bob"), true)
		away.stop()

		f.expect("lifted", must(a.Unblock("carol", "test")), true)
		time.Sleep(time.Minute)
		away = f.start("away")
		time.Sleep(time.Second)
		for _, n := range []*node{a, away} {
			f.expect("who is refused", fmt.Sprint(refused(n, "alice"), refused(n, "bob"), refused(n, "carol")), "true false false")
			f.expect("listed", len(must(n.Blocks())), 1)
		}

		// The store is lost while every node is down.
		a.stop()
		away.stop()
		f.open("empty.db")
		f.start("a")
		f.expect("on a new node", refused(f.start("new"), "alice"), true)
	})
}

func TestAFloodTrimsTheLogButKeepsWhatMatters(t *testing.T) {
	inFleet(t, func(f *fleet) {
		a := f.start("a")
		must(a.Block("alice", 0, "test"))
		names := a.Names([]string{"example.com"})
		names.Learn("sid", jar.Hide, jar.Login)
		for i := range 60_000 {
			if names.Learn(fmt.Sprint("one_off_", i), jar.Hide, jar.Ordinary); i%2000 == 0 {
				time.Sleep(time.Second)
			}
		}
		entries := must(f.store.Load().Read(f.Context(), "", 1, 0))
		f.expect("the oldest entry is recent", a.Now()-entries[0].At < 15_000, true)
		a.stop()
		n := f.start("new")
		f.expect("the block", refused(n, "alice"), true)
		f.expect("the login's cookie", n.Names([]string{"example.com"}).Mode("sid"), jar.Hide)
	})
}

func TestChangingTheSecret(t *testing.T) {
	inFleet(t, func(f *fleet) {
		a, b := f.start("a", oldSecret), f.start("b", oldSecret+"\n", newSecret)
		first := a.login("alice")
		a.Configure(settings(oldSecret, newSecret))
		time.Sleep(time.Minute)
		b.Configure(settings(newSecret, oldSecret))
		second := b.login("alice")
		f.expect("both open everywhere", first.sees(b)+second.sees(a), "sid=alicesid=alice")

		wrong := f.start("wrong", "a-secret-that-nobody-else-has")
		_, err := first.request(wrong, session.Change{})
		f.expect("a token on the wrong node", errors.Is(err, session.ErrSecretsDiffer), true)
		_, err = wrong.Revoke(session.Filter{User: "alice"}, "test")
		f.expect("its revocation", errors.Is(err, session.ErrSecretsDiffer), true)
		wrong.stop()

		time.Sleep(time.Minute)
		f.expect("revoked", must(a.Revoke(session.Filter{User: "alice"}, "test")), 2)
	})
}
