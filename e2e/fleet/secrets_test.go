package fleet_test

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/caddysessions/caddy-sessions/e2e/harness"
)

const (
	oldSecret = harness.Secret
	newSecret = "b61d0e5f7a2c4938d8e1f3a5c7b90246e8d1c3b5a7f9042681d3e5c7a9b0f2e4"
)

func TestRollingChangeOfSecret(t *testing.T) {
	t.Parallel()
	f := startFleet(t, startSingle(t, setup{}), 2, config{})
	hers, his := []*client{f.login("alice")}, []*client{f.login("bob")}
	f.nodes[0].Admin.Block("user=mallory")
	roll := func(secrets string, check func(*harness.Caddy)) {
		for i, node := range f.nodes {
			if node.Reload(f.caddyfile(f.store, config{secret: secrets})); i == 1 {
				node.Restart()
			}
			check(node)
		}
	}
	for _, secrets := range []string{oldSecret + " " + newSecret, newSecret + " " + oldSecret} {
		roll(secrets, func(node *harness.Caddy) {
			alice, err := f.tryLogin(node, "alice")
			must(t, err)
			bob, err := f.tryLogin(node, "bob")
			must(t, err)
			hers, his = append(hers, alice), append(his, bob)
			must(t, cmp.Or(f.in(hers...), f.in(his...), f.refused("mallory"), tryRevoke(node, "nobody")))
			must(t, equal("her sessions listed", len(node.Admin.List("user=alice")), len(hers)))
		})
	}
	must(t, equal("her sessions revoked", f.nodes[0].Admin.Revoke("user=alice"), len(hers)))
	must(t, cmp.Or(f.out(hers...), f.in(his...)))

	// Dropping the old secret ends the sessions that began under it, and only those.
	roll(newSecret, func(*harness.Caddy) { must(t, f.in(his[3:]...)) })
	eventually(t, func() error { return cmp.Or(f.out(his[:3]...), tryRevoke(f.nodes[0], "nobody")) })
	f.add(f.store, config{secret: newSecret})
	must(t, cmp.Or(f.in(his[3:]...), f.refused("mallory")))
}

func TestNodeWithWrongSecret(t *testing.T) {
	t.Parallel()
	f := startFleet(t, startSingle(t, setup{}), 1, config{})
	master, users := f.store.servers[0], f.loginMany("user", 20)
	f.nodes[0].Admin.Block("user=mallory")
	records := func() []string { return slices.Sorted(slices.Values(master.keys("*session[s:]*"))) }
	before := records()

	stray := harness.StartCaddy(t, f.caddyfile(f.store, config{secret: newSecret}))
	for _, node := range []*harness.Caddy{stray, f.nodes[0]} {
		eventually(t, func() error {
			h := node.Admin.Health()
			return cmp.Or(
				equal("health is ok", h.Status == "ok", false),
				equal("health names the secret", strings.Contains(fmt.Sprint(h.Findings), "different secret"), true),
				equal("the log names the secret", strings.Contains(node.Log(), "different secret"), true))
		})
	}
	for _, c := range users {
		must(t, c.unavailable(stray, "/"))
	}
	wantRevokeRefused(t, stray, users[0].user)
	wantRevokeRefused(t, f.nodes[0], "nobody")
	must(t, equal("sessions that it lists", len(stray.Admin.List("")), 0))
	time.Sleep(3 * time.Second) // it sweeps
	must(t, equal("Redis has the same keys", slices.Equal(records(), before), true))
	must(t, f.in(users...))

	stray.Stop()
	eventually(t, func() error { return tryRevoke(f.nodes[0], users[0].user) })
	f.add(f.store, config{})
	must(t, cmp.Or(f.out(users[0]), f.in(users[1:]...), f.refused("mallory")))
}
