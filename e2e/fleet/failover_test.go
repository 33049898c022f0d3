package fleet_test

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// recovery is the most that service may lag behind Redis being writable.
const recovery = 2 * time.Second

// wantServiceSoon checks that the fleet recovers, when Redis has just become
// writable. Service is back once the other checks pass too.
func (f *fleet) wantServiceSoon(checks ...func() error) {
	f.t.Helper()
	writable := time.Now()
	for _, check := range append(checks, f.serving) {
		eventually(f.t, check)
	}
	took := time.Since(writable).Round(time.Millisecond)
	if f.t.Logf("every node served %v after Redis was writable", took); took > recovery {
		f.t.Errorf("that is more than %v", recovery)
	}
}

// awaitPromotion returns once one of the replicas is a master.
func awaitPromotion(t *testing.T, replicas ...*server) {
	t.Helper()
	eventually(t, func() error {
		for _, r := range replicas {
			if r.Info("replication")["role"] == "master" {
				return nil
			}
		}
		return errors.New("no replica has been promoted")
	})
}

// A history is some sessions, of which Redis is made to forget the end.
type history struct {
	f                        *fleet
	kept, revoked, loggedOut []*client
}

// There are enough sessions for each shard of a cluster to have some.
func (f *fleet) beginHistory() *history {
	f.t.Helper()
	h := &history{f, f.loginMany("kept", 30), f.loginMany("revoked", 30), f.loginMany("left", 3)}
	must(f.t, cmp.Or(f.in(h.kept...), f.in(h.revoked...), f.in(h.loggedOut...)))
	return h
}

// end ends the sessions, and from then on tries the revoked ones without a pause.
func (h *history) end() (stop func()) {
	f := h.f
	f.t.Helper()
	for _, c := range h.loggedOut {
		f.logout(c)
	}
	repeat(f.t, len(h.revoked), func(i int) error { return tryRevoke(f.node(i), h.revoked[i].user) })
	var stops []func()
	for _, node := range f.nodes {
		var i int
		stops = append(stops, meanwhile(f.t, func() {
			i++
			if user, _ := h.revoked[i%len(h.revoked)].copy().get(node, "/"); user != "" {
				f.t.Errorf("%s was accepted after the revoke", user)
			}
			time.Sleep(10 * time.Millisecond)
		}))
	}
	return func() {
		for _, stop := range stops {
			stop()
		}
	}
}

// check asks the nodes, and then a new one that never saw the sessions end.
func (h *history) check() {
	f := h.f
	f.t.Helper()
	must(f.t, cmp.Or(f.in(h.kept...), f.out(h.revoked...), f.out(h.loggedOut...)))
	f.add(f.store, config{})
	must(f.t, cmp.Or(f.in(h.kept...), f.out(h.revoked...), f.out(h.loggedOut...)))
}

// failures are the ways for a master to go: its connections close, or they hang.
var failures = map[string]func(*server){
	"killed": func(s *server) { s.Kill() },
	"frozen": func(s *server) {
		s.Signal(syscall.SIGSTOP)
		s.t.Cleanup(s.Kill)
	},
}

func TestSentinelMasterFails(t *testing.T) {
	t.Parallel()
	for name, fail := range failures {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := startFleet(t, startSentinel(t, setup{}), 2, config{})
			master, h := f.store.servers[0], f.beginHistory()
			master.strandReplicas(2)
			defer h.end()()

			// A host that fails takes a sentinel with it: here one that a node listens to.
			fail(f.store.sentinels[slices.IndexFunc(f.store.sentinels, func(s *server) bool {
				return strings.Contains(s.Client.ClientList(t.Context()).Val(), "cmd=subscribe user=caddy-discovery")
			})])
			fail(master)
			wantRevokeRefused(t, f.nodes[0], "nobody")
			must(t, equal("health", f.nodes[0].Admin.Health().Status, "down"))
			awaitPromotion(t, f.store.servers[1:]...)
			f.wantServiceSoon()
			h.check()
		})
	}
}

func TestSentinelsAreNeededOnlyToFindTheMaster(t *testing.T) {
	t.Parallel()
	f := startFleet(t, startSentinel(t, setup{}), 2, config{})
	f.health("ok")

	stranger := *f.store
	stranger.options = strings.Replace(stranger.options, "change-me-discovery", "not-the-password", 1)
	refused := startFleet(t, &stranger, 1, impatient)
	refused.health("down")
	must(t, equal("the cause is given", strings.Contains(fmt.Sprint(refused.nodes[0].Admin.Health().Findings), "sentinel"), true))

	failures["frozen"](f.store.sentinels[0])
	f.store.sentinels[1].Kill()
	f.store.sentinels[2].Kill()
	f.store.servers[0].do("client", "kill", "user", "caddy")
	f.exercise()
}

// The old master goes on taking writes for a while, and they are lost.
func TestSentinelPlannedFailover(t *testing.T) {
	t.Parallel()
	f := startFleet(t, startSentinel(t, setup{}), 2, config{})
	kept, victims := f.login("kept"), f.loginMany("victim", 100)
	must(t, f.in(victims...))
	f.store.servers[0].awaitReplicas(2)

	failed := make([]error, len(victims))
	var wg sync.WaitGroup
	defer wg.Wait()
	for i, c := range victims {
		wg.Go(func() {
			time.Sleep(time.Duration(i) * 60 * time.Millisecond)
			if failed[i] = tryRevoke(f.node(i), c.user); failed[i] != nil {
				return
			}
			for _, node := range f.nodes {
				if user, _ := c.copy().get(node, "/"); user != "" {
					t.Errorf("%s was accepted after the revoke", user)
				}
			}
		})
	}
	time.Sleep(1500 * time.Millisecond) // so that revokes are at every stage
	f.store.sentinels[0].do("sentinel", "failover", "sessions")
	awaitPromotion(t, f.store.servers[1:]...)
	old := f.store.servers[0]
	f.wantServiceSoon(func() error {
		before := old.Calls()["set"]
		return cmp.Or(f.serving(), equal("logins that went to the old master", old.Calls()["set"]-before, 0))
	})
	wg.Wait()
	eventually(t, func() error {
		return equal("the old master's role", old.Info("replication")["role"], "slave")
	})

	f.add(f.store, config{})
	var repeated []*client
	for i, c := range victims {
		if failed[i] == nil {
			must(t, f.out(c))
		} else {
			repeated = append(repeated, c)
		}
	}
	t.Logf("%d of %d revokes reported failure", len(repeated), len(victims))
	must(t, equal("some revokes succeeded", len(repeated) < len(victims), true))
	repeat(t, len(repeated), func(i int) error { return tryRevoke(f.node(i), repeated[i].user) })
	must(t, cmp.Or(f.out(victims...), f.in(kept), f.serving()))
}

func TestClusterShardFails(t *testing.T) {
	t.Parallel()
	for name, fail := range failures {
		for _, withLog := range []bool{true, false} {
			t.Run(fmt.Sprintf("%s,log=%t", name, withLog), func(t *testing.T) {
				t.Parallel()
				f := startFleet(t, startCluster(t, setup{}), 2, config{})
				h := f.beginHistory()
				var shard int
				for (len(f.store.servers[shard].keys("session_log")) == 1) != withLog {
					shard++
				}
				master, replica := f.store.servers[shard], f.store.servers[shard+3]
				master.strandReplicas(1)
				defer h.end()()
				must(t, equal("the replica has sessions that have ended", len(replica.keys("session:*")) > len(master.keys("session:*")), true))

				fail(master)
				must(t, equal("health is ok", f.nodes[0].Admin.Health().Status == "ok", false))
				awaitPromotion(t, replica)
				// Ended sessions are not cached, so asking for them reaches every shard.
				f.wantServiceSoon(func() error { return f.out(h.revoked...) })
				h.check()
			})
		}
	}
}

// snapshots has a server restart from its last SAVE.
var snapshots = setup{config: "appendonly no"}

func TestRestartFromOldSnapshot(t *testing.T) {
	t.Parallel()
	f := startFleet(t, startSingle(t, snapshots), 2, config{})
	master, h := f.store.servers[0], f.beginHistory()
	master.do("save")
	saved := len(master.keys("*"))
	defer h.end()()

	master.Kill()
	wantRevokeRefused(t, f.nodes[0], "nobody")
	time.Sleep(10 * time.Second) // for every backoff to reach its longest
	master.Start()
	f.wantServiceSoon()
	must(t, equal("keys in the snapshot", master.stat("persistence", "rdb_last_load_keys_loaded"), saved))
	eventually(t, func() error {
		return equal("sessions left in Redis", f.nodes[0].Admin.Health().Sessions, len(h.kept)+len(f.nodes[0].Admin.List("user=probe")))
	})
	h.check()
}

// This is the limit that docs/redis.md describes, and its remedy.
func TestOldSnapshotAndEveryNodeRestarted(t *testing.T) {
	t.Parallel()
	f := startFleet(t, startSingle(t, snapshots), 2, config{})
	master, h := f.store.servers[0], f.beginHistory()
	master.do("save")
	h.end()()
	f.nodes[0].Admin.Block("user=mallory")
	restore := func(wipe bool) {
		for _, node := range f.nodes {
			if node.Stop(); wipe {
				must(t, os.RemoveAll(filepath.Join(node.Dir, "data")))
			}
		}
		master.Kill()
		master.Start()
		for _, node := range f.nodes {
			node.Start()
		}
	}

	restore(false)
	must(t, cmp.Or(f.in(h.kept...), f.out(h.revoked...), f.refused("mallory")))
	must(t, f.in(h.loggedOut...))

	restore(true)
	must(t, f.in(h.revoked...))

	f.nodes[0].Admin.Revoke("all=true")
	must(t, cmp.Or(f.out(h.kept...), f.out(h.revoked...), f.out(h.loggedOut...), f.serving()))
}
