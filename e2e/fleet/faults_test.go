package fleet_test

import (
	"cmp"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/caddysessions/caddy-sessions/e2e/harness"
)

const (
	timeout = time.Second
	// slack is for a busy machine. It is too little to hide a second timeout.
	slack = 750 * time.Millisecond
)

var impatient = config{redis: fmt.Sprint("timeout ", timeout)}

// unavailable returns an error unless the request gets 503 in time, and no cookie.
func (c *client) unavailable(node *harness.Caddy, path string) error {
	start := time.Now()
	resp, err := c.Try(harness.Request{URL: node.URL + path})
	if err != nil {
		return err
	}
	if took := time.Since(start); took > timeout+slack {
		return fmt.Errorf("%s took %v, with a timeout of %v", path, took, timeout)
	}
	return cmp.Or(
		equal("the status of "+path, resp.Status, http.StatusServiceUnavailable),
		equal("the cookies set by "+path, resp.Header.Get("Set-Cookie"), ""))
}

func TestOutage(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]struct{ begin, end func(*server) }{
		"stopped": {func(s *server) { s.Stop() }, func(s *server) { s.Start() }},
		"frozen":  {func(s *server) { s.Signal(syscall.SIGSTOP) }, func(s *server) { s.Signal(syscall.SIGCONT) }},
		"read-only": {
			func(s *server) { s.do("replicaof", "127.0.0.1", harness.FreePort(s.t)) },
			func(s *server) { s.do("replicaof", "no", "one") },
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := startFleet(t, startSingle(t, setup{}), 2, impatient)
			node, alice := f.nodes[0], f.login("alice")
			must(t, f.in(alice))
			f.health("ok")

			fault.begin(f.store.servers[0])
			// The nodes have yet to notice.
			repeat(t, 3, func(i int) error {
				return []*client{alice, f.visitor(), f.visitor()}[i].unavailable(node, []string{"/note?set=1", "/note?set=1", "/login?user=bob"}[i])
			})
			time.Sleep(time.Second) // a node trusts its cache for that long
			for range 3 {
				repeat(t, 20, func(i int) error { return alice.unavailable(f.node(i), "/") })
				must(t, f.out(f.visitor()))
				must(t, equal("health", node.Admin.Health().Status, "down"))
			}
			wantRevokeRefused(t, node, "nobody")

			fault.end(f.store.servers[0])
			f.wantServiceSoon()
			must(t, f.in(alice))
			f.health("ok")
		})
	}
}

func TestStartWhileRedisIsDown(t *testing.T) {
	t.Parallel()
	for name, start := range topologies {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := startFleet(t, start(t, setup{}), 1, impatient)
			node, alice := f.nodes[0], f.login("alice")
			node.Stop()
			servers := slices.Concat(f.store.servers, f.store.sentinels)
			for _, s := range servers {
				s.Stop()
			}

			node.Start()
			must(t, cmp.Or(f.out(f.visitor()), alice.unavailable(node, "/"), f.visitor().unavailable(node, "/login?user=bob")))
			f.health("down")

			for _, s := range servers {
				s.Start()
			}
			eventually(t, func() error { return cmp.Or(f.in(alice), f.serving()) })
		})
	}
}

// A server that hangs up on every connection shows how often a node tries again.
// The log is polled three times a second and health makes three calls a second;
// with one retry each, that is twelve connections.
func TestReconnectionBacksOff(t *testing.T) {
	t.Parallel()
	listener, err := net.Listen("tcp", harness.Addr(harness.FreePort(t)))
	must(t, err)
	defer func() { _ = listener.Close() }()
	startFleet(t, &store{target: "redis://" + listener.Addr().String()}, 1, config{})

	const settle, window = 2 * time.Second, 5 * time.Second
	start := time.Now()
	must(t, listener.(*net.TCPListener).SetDeadline(start.Add(settle+window)))
	var tries int
	for {
		conn, err := listener.Accept()
		if err != nil {
			break
		}
		if _ = conn.Close(); time.Since(start) > settle {
			tries++
		}
	}
	rate := float64(tries) / window.Seconds()
	if t.Logf("%.1f connections a second", rate); rate < 1 || rate > 20 {
		t.Error("want between 1 and 20")
	}
}

func TestFlushed(t *testing.T) {
	t.Parallel()
	f := startFleet(t, startSingle(t, setup{}), 2, config{})
	alice := f.login("alice")
	f.nodes[0].Admin.Block("user=mallory")
	must(t, f.in(alice))
	stream := f.openStream(alice, f.nodes[1])

	f.store.servers[0].do("flushall")
	harness.Eventually(t, time.Second+slack, func() error { return f.out(alice) })
	must(t, equal("her stream ends", stream.endsWithin(time.Second), true))
	for _, node := range f.nodes {
		must(t, equal("health tells of the loss", strings.Contains(fmt.Sprint(node.Admin.Health().Findings), "data_lost"), true))
	}
	f.add(f.store, config{})
	must(t, cmp.Or(f.refused("mallory"), f.serving()))
}

func TestScriptsLost(t *testing.T) {
	t.Parallel()
	f := startFleet(t, startSingle(t, setup{}), 2, config{})
	master := f.store.servers[0]
	meanwhile(t, func() {
		if err := master.Client.ScriptFlush(t.Context()).Err(); err != nil && t.Context().Err() == nil {
			t.Error(err)
		}
		time.Sleep(5 * time.Millisecond)
	})
	f.exercise()
	must(t, equal("scripts were missed", master.Info("errorstats")["errorstat_NOSCRIPT"] != "", true))
}

func TestFullUnderNoeviction(t *testing.T) {
	t.Parallel()
	for name, program := range programs {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := startFleet(t, startSingle(t, setup{program, "maxmemory-policy noeviction"}), 2, impatient)
			master, node := f.store.servers[0], f.nodes[0]
			alice, bob, carol, dave := f.login("alice"), f.login("bob"), f.login("carol"), f.login("dave")
			master.do("set", "ballast", strings.Repeat("x", 16<<20))
			master.do("config", "set", "maxmemory", "12mb")
			master.do("script", "flush")

			must(t, cmp.Or(f.visitor().unavailable(node, "/login?user=erin"), alice.unavailable(node, "/note?set=1")))
			must(t, f.in(alice, bob, carol, dave))
			f.health("degraded")
			must(t, equal("sessions revoked", node.Admin.Revoke("user=bob"), 1))
			node.Admin.Block("user=carol")
			f.logout(dave)
			must(t, cmp.Or(f.out(bob, carol), f.in(alice)))

			master.do("del", "ballast")
			f.wantServiceSoon()
			must(t, cmp.Or(f.out(bob, carol, dave), f.in(alice)))
		})
	}
}
