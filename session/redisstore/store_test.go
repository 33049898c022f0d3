package redisstore_test

import (
	"strings"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"

	"github.com/caddysessions/caddy-sessions/session"
	"github.com/caddysessions/caddy-sessions/session/redisstore"
	"github.com/caddysessions/caddy-sessions/session/storetest"
)

func open(t *testing.T, o redisstore.Options) session.Store {
	o.Timeout = 5 * time.Second
	store, err := redisstore.New(o)
	if err != nil {
		t.Fatal(err)
	}
	return store
}

func TestContract(t *testing.T) {
	storetest.Run(t, func(t *testing.T) session.Store {
		server := miniredis.RunT(t)
		t.Cleanup(func() {
			for _, key := range server.Keys() {
				if server.TTL(key) <= 0 || !strings.HasPrefix(key, "fleet:") {
					t.Errorf("%s has the TTL %v", key, server.TTL(key))
				}
			}
		})
		return open(t, redisstore.Options{URL: "redis://" + server.Addr(), KeyPrefix: "fleet:"})
	})
}

func TestAnErrorIsNeverAbsence(t *testing.T) {
	for name, spoil := range map[string]func(*miniredis.Miniredis){
		"wrong password": func(s *miniredis.Miniredis) { s.RequireAuth("other") },
		"loading":        func(s *miniredis.Miniredis) { s.SetError("LOADING Redis is loading the dataset in memory") },
		"down":           (*miniredis.Miniredis).Close,
	} {
		server := miniredis.RunT(t)
		server.RequireAuth("mine")
		store := open(t, redisstore.Options{URL: "redis://" + server.Addr(), Password: "mine"})
		spoil(server)
		for n := 1; n <= 2; n++ {
			if _, err := store.Load(t.Context(), make([]session.ID, n)); err == nil {
				t.Errorf("%s: loading %d gave no error", name, n)
			}
		}
		if err := store.Close(); err != nil {
			t.Error(err)
		}
	}
}

func TestABadURLIsNotQuoted(t *testing.T) {
	for _, url := range []string{"redis://u:hunter2%@host", "redis://:hunter2/x@host", "redis://:1?hunter2@host", "u:hunter2@host:6379", "http://u:hunter2@host"} {
		if _, err := redisstore.New(redisstore.Options{URL: url}); err == nil || strings.Contains(err.Error(), "hunter2") || !strings.Contains(err.Error(), "redis://host:port") {
			t.Errorf("%s: got %v", url, err)
		}
	}
}
