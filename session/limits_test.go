package session_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddysessions/caddy-sessions/session"
)

func TestMaxSessionsIsExactUnderParallelLogins(t *testing.T) {
	for _, refuse := range []bool{false, true} {
		inFleet(t, func(f *fleet) {
			nodes := []*node{f.start("a"), f.start("b")}
			for _, n := range nodes {
				n.policy.MaxSessions, n.policy.Refuse = 2, refuse
			}
			nodes[0].login("Alice")
			nodes[0].loginWith(&browser{tenant: ".other"}, "alice")
			var refusals atomic.Int64
			var wg sync.WaitGroup
			for i := range 10 {
				wg.Go(func() {
					if _, err := new(browser).request(nodes[i%2], loginAs("alice")); errors.Is(err, session.ErrTooMany) {
						refusals.Add(1)
					}
				})
			}
			wg.Wait()
			f.expect("sessions, with the namesakes'", len(nodes[0].list(session.Query{User: "alice"})), 4)
			f.expect("refused or evicted", int(refusals.Load())+f.count(session.Revoked, "max_sessions"), 8)
			f.expect("some were refused", refusals.Load() > 0, refuse)
		})
	}
}

func TestVisitorsWhoNeverCameBackGoFirst(t *testing.T) {
	inFleet(t, func(f *fleet) {
		n := f.start("a")
		capped := settings(oldSecret)
		capped.MaxAnonymous = 5
		n.Configure(capped)
		alice, visitor := n.login("alice"), n.login("")
		visitor.sees(n)
		var last *browser
		for range 50 {
			time.Sleep(time.Millisecond)
			last = n.login("")
		}
		f.expect("sessions", len(n.list(session.Query{})), 6)
		f.expect("survivors", alice.sees(n)+visitor.sees(n)+last.sees(n), "sid=alicesid=sid=")
	})
}

func TestAScriptThatKeepsLoggingInHarmsNobody(t *testing.T) {
	inFleet(t, func(f *fleet) {
		n := f.start("a")
		alice := n.loginWith(&browser{agent: "Firefox"}, "alice")
		for range 1200 {
			time.Sleep(time.Second)
			n.loginWith(&browser{agent: "curl"}, "alice").sees(n)
		}
		f.expect("bounded", len(n.list(session.Query{User: "alice"})) <= 1000, true)
		f.expect("her browser", alice.sees(n), "sid=alice")
	})
}

func TestPagesHaveEachSessionOnce(t *testing.T) {
	inFleet(t, func(f *fleet) {
		n, rng := f.start("a"), rand.New(rand.NewPCG(3, 4))
		want := make(map[session.Query]int)
		for range 150 {
			user, tenant := fmt.Sprint("user", rng.IntN(3)), fmt.Sprint(".", rng.IntN(10)/9)
			n.loginWith(&browser{tenant: tenant}, user)
			for _, q := range []session.Query{{}, {User: user}, {Tenant: "example.com" + tenant}, {User: user, Tenant: "example.com" + tenant}} {
				want[q]++
			}
		}
		for q, total := range want {
			seen := make(map[string]bool)
			for first := true; first || q.Cursor != ""; first = false {
				q.Limit = 1 + rng.IntN(12)
				page := must(n.List(f.Context(), q))
				f.expect("the page is full, or the last", len(page.Sessions) == q.Limit || page.Next == "" && len(page.Sessions) < q.Limit, true)
				for _, s := range page.Sessions {
					f.expect("repeated", seen[s.ID], false)
					seen[s.ID] = true
				}
				q.Cursor = page.Next
			}
			f.expect("listed", len(seen), total)
		}
	})
}

func TestAnEvictionSparesAPageButNotAStream(t *testing.T) {
	for _, at := range []int{0, 1} {
		// The eviction falls at every point between two polls and two checks.
		for offset := time.Duration(0); offset < time.Second; offset += 50 * time.Millisecond {
			inFleet(t, func(f *fleet) {
				nodes := []*node{f.start("a"), f.start("b")}
				nodes[0].policy.MaxSessions = 1
				alice := nodes[0].login("alice")
				running := must(alice.enter(nodes[at]))
				defer running.Leave()
				time.Sleep(offset)

				nodes[0].login("alice")
				time.Sleep(100 * time.Millisecond)
				f.expect(fmt.Sprint("cut at once on node ", at, " after ", offset), alice.cut.Load(), false)
				time.Sleep(900 * time.Millisecond)
				f.expect("cut within a second", alice.cut.Load(), true)
			})
		}
	}
}

func TestASlowPageIsSparedFromWhenItBegins(t *testing.T) {
	inFleet(t, func(f *fleet) {
		n := f.start("a")
		n.policy.MaxSessions = 1
		alice := n.login("alice")
		alice.waits.Store(true)
		running := must(alice.enter(n))
		defer running.Leave()
		n.login("alice")
		time.Sleep(5 * time.Second)

		alice.waits.Store(false)
		time.Sleep(100 * time.Millisecond)
		f.expect("cut at once", alice.cut.Load(), false)
		time.Sleep(400 * time.Millisecond)
		f.expect("cut later", alice.cut.Load(), true)
	})
}
