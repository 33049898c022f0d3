package fleet_test

import (
	"cmp"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddysessions/caddy-sessions/e2e/harness"
)

// Three nodes have a session in their cache and are asked for it without a
// pause. One loses Redis, and at once the session is revoked on another.
func TestLoadNoRequestIsAcceptedAfterRevoke(t *testing.T) {
	revokes := []func(*harness.Admin, string){
		func(a *harness.Admin, user string) { a.Revoke("user=" + user) },
		func(a *harness.Admin, user string) { a.RevokeID(a.List("user=" + user)[0].ID) },
		func(a *harness.Admin, user string) { a.Block("user=" + user) },
		func(a *harness.Admin, _ string) { a.Revoke("tenant=127.0.0.1") },
	}
	for name, start := range topologies {
		t.Run(name, func(t *testing.T) {
			f := startFleet(t, start(t, setup{}), 2, config{})
			far, link := f.store.behindLink(t)
			f.add(far, config{redis: "timeout 500ms"})

			rounds, requests := size(4, 20), size(4_000, 100_000)
			var total tally
			for round := range rounds {
				victim := f.login(fmt.Sprint("victim", round))
				eventually(t, func() error { return f.in(victim) })
				hammer(f, victim, &total, requests*(round+1)/rounds, func() {
					link.cut.Store(true)
					revokes[round%len(revokes)](f.nodes[round%2].Admin, victim.user)
				})
				link.cut.Store(false)
				eventually(t, func() error { return f.out(victim) })
			}
			t.Logf("%d revokes; of %d requests that began after one returned, %d were accepted; the node that was cut off refused %d",
				rounds, total.late.Load(), total.accepted.Load(), total.refused.Load())
			must(t, equal("requests accepted after a revoke", total.accepted.Load(), 0))
		})
	}
}

// A tally counts the requests that began after a revoke had returned.
type tally struct{ late, accepted, refused atomic.Int64 }

// hammer sends the victim's requests to every node, from before the revoke
// until the tally has reached the goal and the last node has refused some.
func hammer(f *fleet, victim *client, total *tally, goal int, revoke func()) {
	var revoked atomic.Bool
	for i := range 4 * len(f.nodes) {
		node, cutOff := f.node(i), f.node(i) == f.nodes[len(f.nodes)-1]
		defer meanwhile(f.t, func() {
			late := revoked.Load()
			user, err := victim.copy().get(node, "/")
			if !late {
				return
			}
			total.late.Add(1)
			switch {
			case user != "":
				total.accepted.Add(1)
			case err != nil && cutOff:
				total.refused.Add(1)
			case err != nil:
				f.t.Error("a node with Redis failed:", err)
			}
		})()
	}
	refused := total.refused.Load()
	revoke()
	revoked.Store(true)
	eventually(f.t, func() error {
		return cmp.Or(
			equal("enough requests", total.late.Load() >= int64(goal), true),
			equal("the node that is cut off refuses", total.refused.Load() > refused, true))
	})
}

func TestNodesAgree(t *testing.T) {
	t.Parallel()
	for name, start := range topologies {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := startFleet(t, start(t, setup{}), 2, config{})
			alice, bob := f.login("alice"), f.login("bob")

			// Each request reads what the one before it wrote on the other node.
			var last string
			for i := range 200 {
				got, err := alice.get(f.node(i), fmt.Sprint("/note?set=", i))
				must(t, cmp.Or(err, equal("the cookie that the other node changed", got, last)))
				last = fmt.Sprint(i)
			}

			far, link := f.store.behindLink(t)
			cutOff := f.add(far, config{})
			hers, his, stranded := f.openStream(alice, f.nodes[1]), f.openStream(bob, f.nodes[1]), f.openStream(alice, cutOff)
			link.cut.Store(true)
			must(t, equal("sessions revoked", f.nodes[0].Admin.Revoke("user=alice"), 1))
			must(t, equal("her stream on another node ends", hers.endsWithin(time.Second), true))
			must(t, equal("her stream on a node that is cut off ends", stranded.endsWithin(time.Second), true))
			must(t, equal("his stream ends", his.endsWithin(time.Second), false))
		})
	}
}

// As eviction might, each round takes one of the keys, before a revoke and again after it.
func TestLosingAnyKeyLetsNobodyBackIn(t *testing.T) {
	t.Parallel()
	for _, pattern := range []string{"session:*", "user_sessions:*", "session_expiry:*", "session_anonymous:*", "session_log"} {
		t.Run(pattern, func(t *testing.T) {
			t.Parallel()
			f := startFleet(t, startSingle(t, setup{}), 2, config{})
			master := f.store.servers[0]
			lose := func(keys []string) {
				must(t, equal("there is such a key", len(keys) > 0, true))
				master.do("del", keys[0])
			}
			for _, query := range []string{"user=alice", "tenant=127.0.0.1"} {
				clients := []*client{f.login("alice"), f.login("alice")}
				must(t, f.in(clients...))
				hers := master.keys(pattern)
				_, err := f.visitor().get(f.nodes[0], "/note?set=anonymous")
				must(t, err)
				hers = append(hers, master.keys(pattern)...)
				must(t, equal("keys that this test does not know", len(master.keys("*")),
					len(master.keys("session:*"))+len(master.keys("user_sessions:*"))+3))

				lose(hers)
				f.nodes[0].Admin.Revoke(query)
				must(t, f.out(clients...))
				lose(hers)
				must(t, f.out(clients...))
				f.add(f.store, config{}) // it has only Redis to go by
				must(t, f.out(clients...))
			}
			must(t, f.serving())
		})
	}
}
