package browser_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/caddysessions/caddy-sessions/e2e/harness"
)

const deviceNames = "#devices strong"

func TestDevices(t *testing.T) {
	browser := startChromium(t)
	// start logs a user in, and leaves the tab on their devices page.
	start := func(d deployment, user, userAgent string) *tab {
		return browser.device(d.t, userAgent).open(d.loginURL(wiki, user)).open(d.url(wiki, "/devices"))
	}
	const alice = "alice at " + wiki

	t.Run("log out", func(t *testing.T) {
		d := deploy(t, harness.StartRedis(t, harness.RedisOptions{}).GlobalOptions())
		phone := start(d, "alice", iPhone)
		d.login(wiki, "alice", windows)
		d.login(wiki, "alice", windows)
		b := start(d, "alice", firefox)
		b.want(http.StatusOK, "Where alice is logged in to "+wiki, "from 127.0.0.1")
		wantAll(t, "devices", b.texts(deviceNames), "Firefox on Linux", "Safari on iOS", "Chrome on Windows", "Chrome on Windows")
		wantAll(t, "current devices", b.texts("#devices strong:has(+ .badge)"), "Firefox on Linux")
		b.wantPresentable("devices")

		// The phone is the one that has been idle for longest.
		b.click("#devices li:last-child button", "Log out")
		b.want(http.StatusOK, "Logged out 1 device.")
		phone.open(d.url(wiki, "/")).want(http.StatusOK, "Hello, nobody")
		d.wantSessions(alice, alice, alice)

		b.tabTo("[value=logout_others]")
		b.enter()
		b.want(http.StatusOK, "Logged out 2 devices.")
		wantAll(t, "devices", b.texts(deviceNames), "Firefox on Linux")
		d.wantSessions(alice)

		b.click("#devices button", "Log out")
		b.want(http.StatusOK, "You are logged out")
		if cookies, err := b.page.Cookies(nil); err != nil || len(cookies) > 0 {
			t.Errorf("the browser still holds %d cookies (%v)", len(cookies), err)
		}
		d.wantSessions()
		b.open(d.url(wiki, "/devices")).want(http.StatusForbidden, "You are not logged in")
		b.wantPresentable("message")
	})

	t.Run("other people", func(t *testing.T) {
		d := deploy(t, "")
		d.login(wiki, "bob", windows)
		d.login(wiki, "Alice", windows)
		d.login(shop, "alice", windows)
		others := d.caddy.Admin.List("")
		d.login(wiki, "alice", iPhone)
		b := start(d, "alice", firefox)
		wantAll(t, "devices", b.texts(deviceNames), "Firefox on Linux", "Safari on iOS")
		for _, s := range others {
			b.post("/devices", map[string]string{"do": "logout", "id": s.ID})
			b.want(http.StatusOK, "Logged out 0 devices.")
		}
		b.click("button", "Log out all others")
		b.want(http.StatusOK, "Logged out 1 device.")
		d.wantSessions(alice, "bob at "+wiki, "Alice at "+wiki, "alice at "+shop)
	})

	t.Run("odd names", func(t *testing.T) {
		d := deploy(t, "")
		for user, shown := range oddNames {
			d.login(wiki, user, markup)
			b := start(d, user, firefox)
			wantAll(t, "users", b.texts("header strong"), shown)
			wantAll(t, "devices", b.texts(deviceNames), "Firefox on Linux", markup)
			b.click("button", "Log out all others")
			b.want(http.StatusOK, "Logged out 1 device.")
		}
	})

	t.Run("guards", func(t *testing.T) {
		redis := harness.StartRedis(t, harness.RedisOptions{})
		d := deploy(t, redis.GlobalOptions())
		d.login(wiki, "alice", iPhone)
		b := start(d, "alice", firefox)
		b.wantSealed(d.url(shop, "/"))
		b.wantNoForgery(map[string]string{"do": "logout_others"}, d.url(elsewhere, "/"), d.url(shop, "/"))
		b.post("/devices", map[string]string{"do": "logout_others", "padding": strings.Repeat("x", 5000)})
		b.want(http.StatusBadRequest, "larger than 4096 bytes")
		b.post("/devices", map[string]string{"do": "dance"})
		b.want(http.StatusBadRequest, "no action")
		b.open(d.url(wiki, "/devices?do=logout_others")).want(http.StatusOK)
		d.wantSessions(alice, alice)

		// The session itself is still in the cache, but the list cannot be read.
		must(t, redis.Client.Do(t.Context(), "ACL", "SETUSER", "default", "-zscan").Err())
		b.open(d.url(wiki, "/devices")).want(http.StatusServiceUnavailable, "Sessions are unavailable")
	})
}
