package fleet_test

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os/exec"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddysessions/caddy-sessions/e2e/harness"
)

const forbidden = statusError(http.StatusForbidden)

// refused returns an error unless every node refuses the user's login.
func (f *fleet) refused(user string) error {
	for _, node := range f.nodes {
		c, err := f.tryLogin(node, user)
		if !errors.Is(err, forbidden) {
			return errors.Join(fmt.Errorf("the login of %s at %s did not get 403", user, node.URL), err)
		}
		if err := c.is(node, ""); err != nil {
			return err
		}
	}
	return nil
}

func TestMaxSessionsUnderParallelLogins(t *testing.T) {
	t.Parallel()
	for mode, wantRefused := range map[string]int64{"evict_oldest": 0, "refuse": 8} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			f := startFleet(t, startSingle(t, setup{}), 2, config{session: "max_sessions 2 " + mode})
			for round := range 20 {
				user, clients := fmt.Sprint("user", round), make([]*client, 10)
				var refused atomic.Int64
				repeat(t, len(clients), func(i int) (err error) {
					if clients[i], err = f.tryLogin(f.node(i), user); errors.Is(err, forbidden) {
						refused.Add(1)
						return nil
					}
					return err
				})
				var in int
				for _, c := range clients {
					if f.in(c) == nil {
						in++
					} else {
						must(t, f.out(c))
					}
				}
				must(t, cmp.Or(
					equal("logins refused", refused.Load(), wantRefused),
					equal("browsers logged in", in, 2),
					equal("sessions listed", len(f.nodes[1].Admin.List("user="+user)), 2)))
			}
		})
	}
}

func TestBlockHoldsOnEveryNode(t *testing.T) {
	t.Parallel()
	f := startFleet(t, startSingle(t, setup{}), 2, config{})
	master, mallory := f.store.servers[0], f.login("mallory")
	must(t, f.in(mallory))
	f.login("alice")
	f.nodes[0].Admin.Block("user=Mallory")
	must(t, cmp.Or(f.out(mallory), f.refused("mallory")))

	for _, key := range master.keys("*") {
		master.do("del", key)
		must(t, f.refused("mallory"))
	}
	// Once the nodes have put it back, one that never knew of it learns it.
	eventually(t, func() error { return equal("logs", len(master.keys("session_log")), 1) })
	f.add(f.store, config{})
	must(t, f.refused("mallory"))

	f.nodes[1].Admin.Unblock("user=mallory")
	must(t, cmp.Or(f.out(mallory), f.in(f.login("mallory"))))
}

func TestBlockEndsByItself(t *testing.T) {
	t.Parallel()
	f := startFleet(t, startSingle(t, setup{}), 2, config{})
	const length = 8 * time.Second
	start := time.Now()
	f.nodes[0].Admin.Block(fmt.Sprint("user=mallory&for=", length))
	must(t, f.refused("mallory"))
	eventually(t, func() error {
		time.Sleep(200 * time.Millisecond)
		_, err := f.tryLogin(f.nodes[1], "mallory")
		return err
	})
	must(t, equal("the block lasted its time", time.Since(start) > length-100*time.Millisecond, true))
}

// A revoke alone cannot keep out a user whose browser sends the password again.
func TestBlockStopsBasicAuth(t *testing.T) {
	t.Parallel()
	hash, err := exec.Command(harness.CaddyBinary(t), "hash-password", "--plaintext", "pass", "--bcrypt-cost", "4").Output()
	must(t, err)
	f := startFleet(t, startSingle(t, setup{}), 2, config{
		site: fmt.Sprintf("basic_auth {\nalice %[1]smallory %[1]s}", hash),
		user: "value {http.auth.user.id}",
	})
	as := func(user string) *client {
		c := f.visitor()
		c.Header.Set("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user+":pass")))
		return c
	}
	served := func(c *client, node *harness.Caddy) error {
		_, err := c.get(node, "/")
		return err
	}
	alice, mallory := as("alice"), as("mallory")
	both := []*client{alice, mallory}
	must(t, f.everywhere(both, served))
	must(t, equal("sessions revoked", f.nodes[0].Admin.Revoke("user=mallory"), 1))
	must(t, f.everywhere(both, served))

	f.nodes[0].Admin.Block("user=mallory")
	must(t, f.everywhere([]*client{mallory, as("mallory")}, func(c *client, node *harness.Caddy) error {
		return equal("she gets 403", errors.Is(served(c, node), forbidden), true)
	}))
	must(t, f.everywhere(both[:1], served))

	f.nodes[1].Admin.Unblock("user=mallory")
	must(t, f.everywhere(both, served))
}

func TestEventsOncePerFleet(t *testing.T) {
	t.Parallel()
	f := startFleet(t, startSingle(t, setup{}), 3, config{events: true, session: "max_sessions 1"})
	alice, bob, carol := f.login("alice"), f.login("bob"), f.login("carol")
	must(t, f.in(alice, bob, carol))
	f.logout(alice)
	repeat(t, len(f.nodes), func(i int) error { return tryRevoke(f.node(i), "bob") })
	f.login("carol")
	f.nodes[2].Admin.Block("user=carol")
	_, err := f.tryLogin(f.add(f.store, config{events: true, session: "idle_timeout 1s"}), "dave")
	must(t, err)

	want := map[string]int{
		"alice created login": 1, "alice ended logout": 1,
		"bob created login": 1, "bob revoked user": 1,
		"carol created login": 2, "carol revoked max_sessions": 1, "carol revoked block": 1,
		"dave created login": 1, "dave expired idle_timeout": 1,
	}
	check := func() error {
		got := map[string]int{}
		for _, e := range f.events() {
			got[e.Data.User+" "+e.Name+" "+e.Data.Reason]++
		}
		if !maps.Equal(got, want) {
			return fmt.Errorf("events: got %v, want %v", got, want)
		}
		return nil
	}
	eventually(t, check)
	time.Sleep(3 * time.Second) // every node sweeps again
	must(t, check())
}
