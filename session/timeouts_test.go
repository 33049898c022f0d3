package session_test

import (
	"testing"
	"time"

	"github.com/caddysessions/caddy-sessions/session"
)

func TestTheIdleTimeoutRunsFromTheLastUseOnAnyNode(t *testing.T) {
	inFleet(t, func(f *fleet) {
		a, b := f.start("a"), f.start("b")
		early, late := a.login("alice"), a.login("bob")
		time.Sleep(20 * time.Second) // too soon for the use to be stored at once
		early.sees(a)
		late.sees(a)

		time.Sleep(time.Hour - time.Second)
		f.expect("a second early", early.sees(b), "sid=alice")
		time.Sleep(2 * time.Second)
		f.expect("a second late", late.sees(a)+late.sees(b), "")
		time.Sleep(5 * time.Second)
		f.expect("events", f.count(session.Expired, "idle_timeout"), 1)
		f.expect("rewrites", a.link.updates.Load()+b.link.updates.Load(), int64(0))
	})
}

func TestTheLifetimeEndsABusySessionAndItsStream(t *testing.T) {
	inFleet(t, func(f *fleet) {
		n := f.start("a")
		alice := n.login("alice")
		stream := must(alice.enter(n))
		defer stream.Leave()
		time.Sleep(3*time.Hour - time.Second)
		f.expect("cut early", alice.cut.Load(), false)
		f.expect("the stream kept it alive", alice.sees(n), "sid=alice")
		time.Sleep(2 * time.Second)
		f.expect("cut", alice.cut.Load(), true)
		f.expect("afterwards", alice.sees(n), "")
		time.Sleep(5 * time.Second)
		f.expect("events", f.count(session.Expired, "lifetime"), 1)
	})
}

func TestATighterPolicyAppliesToOlderSessions(t *testing.T) {
	inFleet(t, func(f *fleet) {
		n := f.start("a")
		alice := n.login("alice")
		time.Sleep(10 * time.Minute)
		n.policy.Idle = 5 * time.Minute
		f.expect("cookies", alice.sees(n), "")
	})
}

func TestAShorterPolicyOnOneRouteStillStoresUses(t *testing.T) {
	inFleet(t, func(f *fleet) {
		a, b := f.start("a"), f.start("b")
		alice := a.login("alice")
		a.policy.Idle, b.policy.Idle = 30*time.Second, 30*time.Second
		for range 12 {
			time.Sleep(5 * time.Second)
			alice.sees(a)
		}
		f.expect("on the other node", alice.sees(b), "sid=alice")
	})
}

func TestABusySessionIsServedFromTheCache(t *testing.T) {
	inFleet(t, func(f *fleet) {
		n := f.start("a")
		alice := n.login("alice")
		for range 1000 {
			time.Sleep(time.Second)
			f.expect("cookies", alice.sees(n), "sid=alice")
		}
		f.expect("loads", n.link.loads.Load(), int64(0))
	})
}
