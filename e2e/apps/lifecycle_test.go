package apps_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddysessions/caddy-sessions/e2e/harness"
)

func TestBareDirective(t *testing.T) {
	t.Parallel()
	caddy := harness.StartCaddy(t, "http:// {\nsession\nreverse_proxy "+startBackend(t).addr+"\n}")
	alice := loginAs(t, caddy, "alice")
	if alice.Cookie("sid") != "" || alice.Cookie(tokenCookie) == "" {
		t.Fatal("the browser should hold a token, and not the app's cookie")
	}
	listed := caddy.Admin.List("")
	if len(listed) != 1 || !slices.Equal(caddy.Admin.Show(listed[0].ID).Cookies, []string{"sid"}) {
		t.Fatalf("want one session with the cookie sid, got %+v", listed)
	}

	bob := loginAs(t, caddy, "bob")
	if n := caddy.Admin.RevokeID(listed[0].ID); n != 1 {
		t.Fatalf("revoked %d sessions, want 1", n)
	}
	wantHome(t, "the revoked browser", alice, "")
	wantHome(t, "the other browser", bob, "bob")
}

func TestSessionsSurviveReloadsAndRestart(t *testing.T) {
	t.Parallel()
	onBothStores(t, func(t *testing.T, st store) {
		app := startBackend(t)
		caddy := harness.StartCaddy(t, app.caddyfile(st))
		users := []string{"alice", "bob", "carol", "dave"}
		browsers := map[string]*harness.Browser{}
		for _, user := range users {
			browsers[user] = loginAs(t, caddy, user)
		}
		wantAll := func(what string) {
			t.Helper()
			for user, b := range browsers {
				wantHome(t, what, b, user)
			}
			wantListed(t, caddy, what, users...)
		}

		served, stop := load(t, browsers)
		defer stop()
		var clients []int
		for i := range 50 {
			caddy.Reload(app.caddyfile(st, fmt.Sprintf("idle_timeout %dm", 60+i)))
			goal := served.Load() + 20
			harness.Eventually(t, 10*time.Second, func() error {
				if served.Load() < goal {
					return fmt.Errorf("no requests are served after reload %d", i)
				}
				return nil
			})
			if st.redis != nil {
				n, err := strconv.Atoi(st.redis.Info("clients")["connected_clients"])
				if err != nil {
					t.Fatal(err)
				}
				clients = append(clients, n)
			}
		}
		wantAll("after 50 reloads")
		// A pool may still grow by one connection for each concurrent request.
		if clients != nil && slices.Max(clients) > clients[0]+len(users) {
			t.Errorf("Redis clients after each reload: %v", clients)
		}

		// The first fails while modules are provisioned, the second when they start.
		for _, broken := range []string{
			"https://localhost {\ntls missing.crt missing.key\n}",
			"https://localhost {\nbind unix/missing/socket\n}",
		} {
			if caddy.TryReload(app.caddyfile(st)+broken) == nil {
				t.Fatalf("Caddy accepted %s", broken)
			}
			wantAll("after a failed reload")
		}
		stop()
		t.Logf("%d requests were served; Redis clients: %v", served.Load(), slices.Compact(clients))
		loginAs(t, caddy, "erin")
		wantRevoked(t, caddy, "user=erin", 1)

		caddy.Restart()
		wantAll("after a restart")
	})
}

// load has each browser view and refresh its session until stop is called, and counts the rounds.
func load(t *testing.T, browsers map[string]*harness.Browser) (served *atomic.Int64, stop func()) {
	served = new(atomic.Int64)
	ctx, cancel := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	for user, b := range browsers {
		wg.Go(func() {
			for ctx.Err() == nil {
				for target, want := range map[string]string{"/": user, "/refresh": ""} {
					resp, err := b.Try(harness.Request{URL: target})
					if err != nil && closedByReload(err) {
						continue
					}
					if err != nil || resp.Status != http.StatusOK || resp.Body != want {
						t.Errorf("%s's request for %s: %+v, %v", user, target, resp, err)
						return
					}
					served.Add(1)
				}
			}
		})
	}
	return served, func() { cancel(); wg.Wait() }
}

// closedByReload recognises a connection that Caddy closed with its old listener, as it does without the plugin.
func closedByReload(err error) bool {
	return slices.ContainsFunc([]string{"EOF", "connection reset", "closed idle connection"}, func(text string) bool {
		return strings.Contains(err.Error(), text)
	})
}

func TestEmbeddedStoreSurvivesKill(t *testing.T) {
	t.Parallel()
	caddy := harness.StartCaddy(t, startBackend(t).caddyfile(store{}))
	alice, bob := loginAs(t, caddy, "alice"), loginAs(t, caddy, "bob")
	caddy.Kill()
	caddy.Start()
	wantHome(t, "alice after the first kill", alice, "alice")
	wantHome(t, "bob after the first kill", bob, "bob")

	wantRevoked(t, caddy, "user=alice", 1)
	caddy.Kill()
	caddy.Start()
	wantHome(t, "the revoked alice after the second kill", alice, "")
	wantHome(t, "bob after the second kill", bob, "bob")
	wantListed(t, caddy, "after the second kill", "bob")
}

func TestReadsDoNotRewriteTheRecord(t *testing.T) {
	t.Parallel()
	st := redisStore(t)
	const idle = 4 * time.Second
	b := loginAs(t, harness.StartCaddy(t, startBackend(t).caddyfile(st, "idle_timeout "+idle.String())), "alice")
	writes := watchRecords(t, st.redis)

	// The reads outlast the idle timeout, so they must also have extended it.
	pace := time.NewTicker((idle + time.Second) / 1000)
	defer pace.Stop()
	for range 1000 {
		<-pace.C
		wantHome(t, "a read", b, "alice")
	}
	if n := writes(); n != 0 {
		t.Errorf("a thousand reads wrote the record %d times", n)
	}
	b.Get("/refresh")
	if writes() == 0 {
		t.Error("the watch missed the write of a changed cookie")
	}
}

// watchRecords returns a function that counts the writes to session records since its last call.
func watchRecords(t *testing.T, redis *harness.Redis) func() int {
	ctx := t.Context()
	must := func(_ any, err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	must(redis.Client.ConfigSet(ctx, "notify-keyspace-events", "K$").Result())
	events := redis.Client.PSubscribe(ctx, "__keyspace@0__:*session:*")
	t.Cleanup(func() { _ = events.Close() })
	must(events.Receive(ctx))
	return func() (n int) {
		must(redis.Client.Publish(ctx, "__keyspace@0__:session:", "end").Result())
		for ; ; n++ {
			event, err := events.ReceiveMessage(ctx)
			if must(event, err); event.Payload == "end" {
				return n
			}
		}
	}
}
