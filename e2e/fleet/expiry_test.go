package fleet_test

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/caddysessions/caddy-sessions/e2e/harness"
)

func TestRedisEmptiesByItself(t *testing.T) {
	f := startFleet(t, startSingle(t, setup{}), 2, config{session: "idle_timeout 5s"})
	master := f.store.servers[0]
	must(t, f.in(f.loginMany("user", 50)...))
	_, err := f.visitor().get(f.nodes[0], "/note?set=anonymous")
	must(t, err)
	f.nodes[0].Admin.Revoke("user=user0")
	f.nodes[0].Stop()
	f.nodes[1].Kill()
	must(t, equal("Redis has keys", len(master.keys("*")) > 0, true))

	t.Parallel() // only now, so that the keys' minute of grace passes during the load tests
	harness.Eventually(t, 90*time.Second, func() error { return equal("keys left", len(master.keys("*")), 0) })
}

func TestLoadExpiriesCostTheSameInAnyFleet(t *testing.T) {
	sessions, idle := size(5_000, 50_000), size(15*time.Second, time.Minute)
	var costs []float64
	for _, nodes := range []int{2, 16} {
		t.Run(fmt.Sprint(nodes, " nodes"), func(t *testing.T) {
			f := startFleet(t, startSingle(t, setup{}), nodes, config{events: true, session: fmt.Sprint("idle_timeout ", idle)})
			master, start := f.store.servers[0], time.Now()
			f.loginMany("user", sessions)
			took := time.Since(start)
			if took > idle {
				t.Fatalf("the logins took %v, so some sessions expired before the count began", took)
			}

			time.Sleep(idle - took)
			// Each poll of the log is an XRANGE and a PEXPIRE, which an idle node sends too.
			count := func() (all, polls int) { return master.commands(), 2 * master.Calls()["xrange"] }
			before, pollsBefore := count()
			var peak int
			for deadline := time.Now().Add(took + patience); master.do("dbsize") != int64(1) && time.Now().Before(deadline); {
				time.Sleep(250 * time.Millisecond)
				peak = max(peak, master.stat("stats", "instantaneous_ops_per_sec"))
			}
			after, pollsAfter := count()
			polls := pollsAfter - pollsBefore
			cost := after - before - polls
			costs = append(costs, float64(cost))
			t.Logf("%d sessions expired within %v: %d commands, and %d for polling; at most %d a second",
				sessions, took.Round(time.Second), cost, polls, peak)

			expired := func() error {
				var events int
				ids := map[string]bool{}
				for _, e := range f.events() {
					if e.Name == "expired" {
						events, ids[e.Data.ID] = events+1, true
					}
				}
				return cmp.Or(equal("expired events", events, sessions), equal("sessions in them", len(ids), sessions))
			}
			eventually(t, expired)
			must(t, equal("keys left beside the log", len(master.keys("*")), 1))
		})
	}
	if len(costs) == 2 {
		gap := math.Abs(costs[1]/costs[0] - 1)
		if t.Logf("the costs differ by %.1f%%", 100*gap); gap >= 0.1 {
			t.Error("want under 10%")
		}
	}
}

// A lone node is the worst case: nodes share some of their upkeep.
func TestIdleNodeIsQuiet(t *testing.T) {
	t.Parallel()
	f := startFleet(t, startSingle(t, setup{}), 1, config{})
	master := f.store.servers[0]
	f.login("alice")
	before, start := master.commands(), time.Now()
	time.Sleep(20 * time.Second)
	rate := float64(master.commands()-before-1) / time.Since(start).Seconds()
	if t.Logf("%.1f commands a second, those within scripts included", rate); rate > 8 {
		t.Error("want at most 8")
	}
}

// Go programs cannot be given a false clock, so it is Redis that is minutes off.
func TestClocksThatDiffer(t *testing.T) {
	t.Parallel()
	for _, skew := range []time.Duration{-10 * time.Minute, 10 * time.Minute} {
		t.Run(skew.String(), func(t *testing.T) {
			t.Parallel()
			program := filepath.Join(t.TempDir(), "skewed-redis")
			script := fmt.Sprintf("#!/bin/sh\nexec faketime --exclude-monotonic -f %+d %q \"$@\"\n", int(skew.Seconds()), harness.Redis8())
			must(t, os.WriteFile(program, []byte(script), 0o700))
			const idle, lifetime = 4 * time.Second, 9 * time.Second
			f := startFleet(t, startSingle(t, setup{program: program}), 2, config{session: fmt.Sprint("idle_timeout ", idle, "\nlifetime ", lifetime)})
			must(t, equal("Redis's clock is off by", time.Until(f.store.servers[0].Client.Time(t.Context()).Val()).Round(time.Minute), skew))

			revoked := f.login("alice")
			must(t, equal("sessions revoked", f.nodes[1].Admin.Revoke("user=alice"), 1))
			start := time.Now()
			busy, quiet := f.login("alice"), f.login("bob")
			must(t, cmp.Or(f.out(revoked), f.in(busy, quiet)))
			for i := 0; time.Since(start) < lifetime-2*time.Second; i++ {
				must(t, busy.is(f.node(i), busy.user))
				time.Sleep(250 * time.Millisecond)
			}
			must(t, f.out(quiet))
			harness.Eventually(t, 3*time.Second+slack, func() error { return f.out(busy) })
			must(t, equal("the session had its lifetime", time.Since(start) > lifetime-100*time.Millisecond, true))
		})
	}
}
