package fleet_test

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestLoadVisitorsLogNobodyOut(t *testing.T) {
	// Even the smaller flood is twice what the server can hold.
	visits := size(15_000, 200_000)
	f := startFleet(t, startSingle(t, setup{config: "maxmemory 16mb\nmaxmemory-policy volatile-lru"}), 2, config{})
	master, users := f.store.servers[0], f.loginMany("user", 1000)
	path := "/note?set=" + strings.Repeat("x", 1500)
	repeat(t, visits, func(i int) error {
		c := f.visitor()
		_, err := c.get(f.node(i), path)
		return cmp.Or(err, equal("the visitor has a token", c.Cookie("caddy_session") != "", true))
	})
	t.Logf("%d visits left %d anonymous sessions; Redis used at most %s and evicted %d keys", visits,
		f.nodes[0].Admin.Health().Sessions-len(users), master.Info("memory")["used_memory_peak_human"], master.stat("stats", "evicted_keys"))

	f.add(f.store, config{}) // it has no cache to answer from
	must(t, f.in(users...))
}

func TestLoadOneUserIsBounded(t *testing.T) {
	const bound = 1000
	f := startFleet(t, startSingle(t, setup{}), 2, config{})
	hers, his := f.login("alice"), f.login("bob")
	script := startFleet(t, f.store, 0, config{})
	script.blank.Header.Set("User-Agent", "script")
	repeat(t, 3*bound, func(i int) error {
		_, err := script.tryLogin(f.node(i), "alice")
		return err
	})
	latest, err := script.tryLogin(f.nodes[0], "alice")
	must(t, err)
	left := len(f.nodes[0].Admin.List("user=alice&limit=10000"))
	if t.Logf("%d logins left %d sessions", 3*bound, left); left > bound {
		t.Errorf("want at most %d", bound)
	}
	must(t, f.in(hers, his, latest))
}

func TestLoadManySessions(t *testing.T) {
	sessions := size(5_000, 100_000)
	f := startFleet(t, startSingle(t, setup{}), 2, config{})
	master, admin := f.store.servers[0], f.nodes[0].Admin

	// Commands that nodes also send when idle are left out, and cannot search.
	costOfOneUser := func(user string) map[string]int {
		f.login(user)
		f.login(user)
		before := master.Calls()
		must(t, cmp.Or(equal("listed", len(admin.List("user="+user)), 2), equal("revoked", admin.Revoke("user="+user), 2)))
		cost := master.Calls()
		for name := range cost {
			cost[name] -= before[name]
		}
		background := strings.Fields("pexpire xrange xadd xtrim zrange eval evalsha time info hello auth")
		maps.DeleteFunc(cost, func(name string, n int) bool { return n == 0 || slices.Contains(background, name) })
		return cost
	}
	f.loginMany("few", 8)
	few := costOfOneUser("alice")
	memory := master.stat("memory", "used_memory")
	f.loginMany("many", sessions-8)
	t.Logf("%d bytes of Redis for each session", (master.stat("memory", "used_memory")-memory)/sessions)
	many := costOfOneUser("bob")
	if t.Logf("listing and revoking one user among %d sessions: %v", sessions, many); len(many) == 0 || !maps.Equal(few, many) {
		t.Errorf("among ten it was %v", few)
	}

	master.do("config", "set", "slowlog-log-slower-than", 200, "slowlog-max-len", 100_000)
	master.do("slowlog", "reset")
	scans := master.Calls()["zscan"]
	wantPages := func(what string) {
		before := scans
		if scans = master.Calls()["zscan"]; (scans-before)*1200 < sessions {
			t.Errorf("%s read %d sessions in only %d pages", what, sessions, scans-before)
		}
	}
	for _, query := range []string{"limit=97", "limit=10000", "limit=1000&tenant=127.0.0.1"} {
		listed, ids := admin.List(query), map[string]bool{}
		for _, s := range listed {
			ids[s.ID] = true
		}
		must(t, cmp.Or(equal(query+": entries", len(listed), sessions), equal(query+": sessions", len(ids), sessions)))
		wantPages(query)
	}
	must(t, equal("sessions counted", admin.Health().Sessions, sessions))
	start := time.Now()
	must(t, equal("sessions revoked", admin.Revoke("tenant=127.0.0.1"), sessions))
	t.Logf("revoking them all took %v", time.Since(start).Round(time.Millisecond))
	wantPages("the revoke")

	slow, err := master.Client.SlowLogGet(t.Context(), -1).Result()
	must(t, err)
	var longest time.Duration
	var command string
	for _, entry := range slow {
		// A command on one small value is slow only when the machine stalls.
		if entry.Duration > longest && !slices.Contains([]string{"get", "getdel", "zscore"}, entry.Args[0]) {
			longest, command = entry.Duration, entry.Args[0]
		}
	}
	// The slow log counts time in which Redis had no core, so this needs an idle machine.
	if t.Logf("the longest paged command of the listings and the revoke: %s, %v", command, longest); *full && longest >= 10*time.Millisecond {
		t.Error("want under 10ms")
	}
	must(t, equal("keys left beside the log", len(master.keys("*")), 1))
}
