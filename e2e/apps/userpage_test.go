package apps_test

import (
	"testing"

	"github.com/caddysessions/caddy-sessions/e2e/harness"
)

func TestPageViewsSpareTheUserPage(t *testing.T) {
	t.Parallel()
	// Rails rewrites its cookie on every page, as /refresh does.
	for _, page := range []string{"/", "/refresh"} {
		app := startBackend(t)
		b := loginAs(t, harness.StartCaddy(t, app.caddyfile(store{})), "alice")
		before := app.asked.Load()
		for range 100 {
			b.Get(page)
		}
		if asked := app.asked.Load() - before; before == 0 || asked > 1 {
			t.Errorf("the user page was asked %d times for the login and %d times for 100 views of %s", before, asked, page)
		}
		wantHome(t, "after 100 views of "+page, b, "alice")
	}
}

func TestBrokenUserPageLogsNobodyOut(t *testing.T) {
	t.Parallel()
	app := startBackend(t)
	caddy := harness.StartCaddy(t, app.caddyfile(redisStore(t)))
	b := loginAs(t, caddy, "alice")

	app.meBroken.Store(true)
	before := app.asked.Load()
	b.Get("/moved") // A redirect may be a logout.
	if app.asked.Load() == before {
		t.Fatal("the user page was not asked")
	}
	wantHome(t, "while the user page is broken", b, "alice")
	wantListed(t, caddy, "while the user page is broken", "alice")

	app.meBroken.Store(false)
	wantHome(t, "once the user page works", b, "alice")
	wantListed(t, caddy, "once the user page works", "alice")
}

func TestLoginByGETIsListed(t *testing.T) {
	t.Parallel()
	for name, visits := range map[string][]string{
		"magic link":                     {"/login?user=alice"},
		"magic link after the form":      {"/form", "/login?user=alice"},
		"callback that keeps the cookie": {"/form", "/callback?user=alice"},
	} {
		t.Run(name, func(t *testing.T) {
			caddy := harness.StartCaddy(t, startBackend(t).caddyfile(store{}))
			b := caddy.Browser()
			var earlier *harness.Browser
			for _, target := range visits {
				earlier = b.Clone()
				b.Do(harness.Request{URL: target, NoFollow: true})
			}
			wantListed(t, caddy, "before the redirect is followed", "alice")
			wantHome(t, "after the login", b, "alice")
			wantHome(t, "a token from before the login", earlier, "")
		})
	}
}
