package redisstore_test

import (
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/alicebob/miniredis/v2/server"

	"github.com/caddysessions/caddy-sessions/session/redisstore"
)

// A fakeSentinel names whichever master the test gives it.
type fakeSentinel struct {
	*miniredis.Miniredis
	answers atomic.Pointer[map[string][]string]
	asked   atomic.Int64
}

func startSentinel(t *testing.T, master *miniredis.Miniredis, epoch string) *fakeSentinel {
	s := &fakeSentinel{Miniredis: miniredis.RunT(t)}
	s.name(master, epoch, "master")
	err := s.Server().Register("SENTINEL", func(c *server.Peer, _ string, args []string) {
		c.WriteStrings((*s.answers.Load())[args[0]])
		s.asked.Add(1)
	})
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func (s *fakeSentinel) name(master *miniredis.Miniredis, epoch, flags string) {
	s.answers.Store(&map[string][]string{
		"master":                  {"config-epoch", epoch, "flags", flags},
		"get-master-addr-by-name": {master.Host(), master.Port()},
	})
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for start := time.Now(); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Since(start) > 10*time.Second {
			t.Fatal("never: ", what)
		}
	}
}

func TestTheLatestEpochNamesTheMaster(t *testing.T) {
	old, promoted := miniredis.RunT(t), miniredis.RunT(t)
	if _, err := promoted.ZAdd("session_expiry:{all}", 1, "only here"); err != nil {
		t.Fatal(err)
	}
	leader, stale := startSentinel(t, old, "1"), startSentinel(t, old, "1")
	store := open(t, redisstore.Options{MasterName: "main", Addresses: []string{stale.Addr(), leader.Addr()}})
	onPromoted := func() bool {
		n, err := store.Count(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		return n == 1
	}
	if onPromoted() || store.Steady(t.Context()) != nil {
		t.Fatal("want a steady start on the old master")
	}

	leader.name(promoted, "2", "master")
	leader.Publish("+promoted-slave", "")
	eventually(t, "the store follows the promotion", onPromoted)
	eventually(t, "it leaves the old master", func() bool { return old.CurrentConnectionCount() == 0 })

	leader.Close()
	for asked := stale.asked.Load(); stale.asked.Load() < asked+4; time.Sleep(10 * time.Millisecond) {
		if stale.Publish("+switch-master", ""); !onPromoted() {
			t.Fatal("a stale sentinel led the store back")
		}
	}
	if store.Steady(t.Context()) == nil {
		t.Error("steady, while a sentinel names another master")
	}
	stale.name(promoted, "2", "master,failover_in_progress")
	if store.Steady(t.Context()) == nil {
		t.Error("steady, during a failover")
	}

	if err := store.Close(); err != nil {
		t.Error(err)
	}
	eventually(t, "its goroutines end", func() bool {
		stacks := make([]byte, 1<<20)
		return !strings.Contains(string(stacks[:runtime.Stack(stacks, true)]), "redisstore.(*watch)")
	})
}
