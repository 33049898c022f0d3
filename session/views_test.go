package session_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/caddysessions/caddy-sessions/session"
)

func post(lines ...string) session.Change {
	c := set(lines...)
	c.Decisive = true
	return c
}

func unsourced(f *fleet) []*node {
	nodes := []*node{f.start("a"), f.start("b")}
	nodes[0].policy.Sourced, nodes[1].policy.Sourced = false, false
	return nodes
}

func TestWithNoSourceAnOldTokenOpensOnlyOldCookies(t *testing.T) {
	inFleet(t, func(f *fleet) {
		n := unsourced(f)[0]
		alice := new(browser)
		must(alice.request(n, set("form=1")))
		thief := &browser{claim: alice.claim}
		must((&browser{claim: thief.claim}).request(n, post("early=1"))) // a token kept for later

		must(alice.request(n, post("sid=alice")))
		time.Sleep(time.Minute)
		f.expect("until the new token is used", thief.sees(n), "form=1")
		f.expect("alice", alice.sees(n), "form=1; sid=alice")
		must(thief.request(n, post("late=1")))
		f.expect("a token made from the old one", thief.sees(n), "form=1; late=1")
		f.expect("ids", len(n.list(session.Query{})), 1)

		time.Sleep(11 * time.Second)
		f.expect("alice later", alice.sees(n), "form=1; sid=alice")
	})
}

// Whatever the order in which parallel requests start and end, and whichever
// responses are lost, the browser goes on with the posts whose response it got.
func TestWithNoSourceParallelPostsMerge(t *testing.T) {
	inFleet(t, func(f *fleet) {
		nodes, rng := unsourced(f), rand.New(rand.NewPCG(5, 6))
		for range 20 {
			b := new(browser)
			must(b.request(nodes[0], set("first=1")))
			want := []string{"first=1"}
			for round := range 4 {
				sent := &browser{claim: b.claim}
				var visits []*session.Visit
				for i := range 1 + rng.IntN(6) {
					v, cookie := must(sent.enter(nodes[rng.IntN(2)])), fmt.Sprintf("c%d%d=1", round, i)
					f.expect("error", v.Commit(post(cookie)), nil)
					if rng.IntN(4) == 0 {
						v.Leave()
						continue
					}
					visits, want = append(visits, v), append(want, cookie)
				}
				for _, i := range rng.Perm(len(visits)) {
					b.leave(visits[i])
				}
				b.claim.Unsure = true
				got := strings.Split(b.sees(nodes[rng.IntN(2)]), "; ")
				b.claim.Extra = nil
				f.expect("cookies", fmt.Sprint(slices.Sorted(slices.Values(got))), fmt.Sprint(slices.Sorted(slices.Values(want))))
				time.Sleep(time.Duration(rng.IntN(20)) * time.Second)
			}
		}
	})
}
