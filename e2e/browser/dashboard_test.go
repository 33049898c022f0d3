package browser_test

import (
	"encoding/base64"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/go-rod/rod"

	"github.com/caddysessions/caddy-sessions/e2e/harness"
)

const (
	listedUsers = "#sessions td[data-label=User]"
	chartTitles = "figcaption > :first-child"
)

func (b *tab) search(user, tenant string) {
	b.t.Helper()
	b.fill("user", user)
	b.fill("tenant", tenant)
	b.click("button", "Search")
}

func TestDashboard(t *testing.T) {
	browser := startChromium(t)

	t.Run("revoke and block", func(t *testing.T) {
		d := deploy(t, harness.StartRedis(t, harness.RedisOptions{Config: "maxmemory 16mb\nmaxmemory-policy volatile-lru"}).GlobalOptions())
		d.login(wiki, "alice", firefox)
		d.login(wiki, "alice", iPhone)
		d.login(shop, "alice", windows)
		d.login(shop, "bob", windows)
		d.login(wiki, "bob", iPhone)
		b := d.dashboard(browser)
		wantAll(t, "users", b.texts(listedUsers), "alice", "alice", "alice", "bob", "bob")
		wantAll(t, "charts", b.texts(chartTitles), "Sessions", "Memory", "Evictions", "Commands", "Redis CPU", "Latency")
		b.element("figcaption", `Sessions\s+5$`)
		b.element("figcaption", `Memory\s+[\d.]+ .iB of 16 MiB`)
		findings := d.caddy.Admin.Health().Findings
		if len(findings) == 0 {
			t.Fatal("a Redis with no persistence has no findings")
		}
		for _, f := range findings {
			b.want(http.StatusOK, strings.ReplaceAll(f.Message, "`", ""))
		}
		b.wantPresentable("dashboard")

		b.search("", shop)
		wantAll(t, "users", b.texts(listedUsers), "alice", "bob")
		b.click("#sessions tr:has([href='?user=bob']) button", "Revoke")
		b.want(http.StatusOK, "Revoked 1 session.", "All sessions in "+shop)
		b.search(" ALICE ", wiki)
		wantAll(t, "devices", b.texts("#sessions summary"), "Firefox on Linux", "Safari on iOS")
		b.click("button", "Revoke all")
		b.want(http.StatusOK, "Revoked 2 sessions.", "No sessions.")
		d.wantSessions("alice at "+shop, "bob at "+wiki)

		b.search("alice", "")
		must(t, b.element("select", "until unblocked").Select([]string{"for a week"}, true, rod.SelectorTypeText))
		b.click("button", "Block")
		b.want(http.StatusOK, "Blocked the user, and revoked 1 session.", "in 6 days")
		b.wantPresentable("blocked")
		d.login(wiki, "alice", firefox)
		d.wantSessions("bob at " + wiki)
		b.click("a", "Overview")
		b.click("#blocks button", "Unblock")
		b.want(http.StatusOK, "may log in again")
		d.login(wiki, "alice", firefox)
		d.wantSessions("alice at "+wiki, "bob at "+wiki)
		if !strings.Contains(d.caddy.Log(), `"by":"dashboard, bob"`) {
			t.Error("the audit log does not name the operator")
		}
	})

	t.Run("paging and keyboard", func(t *testing.T) {
		d := deploy(t, "")
		var want, got []string
		for i := range 60 {
			want = append(want, fmt.Sprint("user", i))
			d.login(wiki, want[i], firefox)
		}
		d.login(shop, "bob", firefox)
		b := d.dashboard(browser)
		wantAll(t, "charts", b.texts(chartTitles), "Sessions", "File size", "Latency")
		b.search("", wiki)
		got = b.texts(listedUsers)
		b.click("a", "Next page")
		wantAll(t, "users", append(got, b.texts(listedUsers)...), want...)
		wantAll(t, "links", b.texts("nav a"), "First page")

		b.open(d.url(ops, "/")).tabTo("[name=user]")
		must(t, b.page.InsertText("bob"))
		b.enter()
		b.tabTo("[value=revoke]")
		b.enter()
		b.want(http.StatusOK, "Revoked 1 session.", "Sessions of bob")
	})

	t.Run("odd names", func(t *testing.T) {
		d := deploy(t, "")
		for user := range oddNames {
			d.login(wiki, user, markup)
		}
		b := d.dashboard(browser)
		wantAll(t, "users", b.texts(listedUsers), slices.Collect(maps.Values(oddNames))...)
		b.wantPresentable("odd")
		for user, shown := range oddNames {
			b.search(user, "")
			b.click("#sessions a", ".")
			b.want(http.StatusOK, "Sessions of "+shown, markup)
			b.click("button", "Block")
			b.want(http.StatusOK, "revoked 1 session.")
			wantAll(t, "blocked users", b.texts("#blocks a"), shown)
			b.click("button", "Unblock")
			wantAll(t, "blocked users", b.texts("#blocks a"))
		}
		d.wantSessions()
	})

	t.Run("guards", func(t *testing.T) {
		redis := harness.StartRedis(t, harness.RedisOptions{})
		d := deploy(t, redis.GlobalOptions())
		d.login(wiki, "alice", firefox)
		b := d.dashboard(browser)
		b.search("alice", "")
		b.wantSealed(d.url(shop, "/"))
		b.wantNoForgery(map[string]string{"do": "block"}, d.url(elsewhere, "/"), d.url(shop, "/"))
		for action, fields := range map[string]map[string]string{
			"/?tenant=" + wiki: {"do": "revoke_user"},
			"/?user=alice":     {"do": "block", "for": "-1h"},
			"/?user=ALICE":     {"do": "dance"},
			"/":                {"do": "revoke", "id": "alice"},
		} {
			b.post(action, fields)
			b.want(http.StatusBadRequest)
		}
		b.open(d.url(ops, "/?cursor=!")).want(http.StatusBadRequest, "not a page of the list")
		d.wantSessions("alice at " + wiki)

		b.open(d.url(ops, "/?user=alice"))
		redis.Kill()
		b.click("button", "Revoke all")
		b.want(http.StatusServiceUnavailable, "Sessions are unavailable")
		b.click("a", "Continue")
		b.want(http.StatusServiceUnavailable, "redis: down", "Sessions cannot be listed")
		wantAll(t, "lists", b.texts("#sessions"))
		b.wantPresentable("down")
	})

	t.Run("placement", func(t *testing.T) {
		auth := "basic_auth {\nbob " + operatorHash + "\n}\n"
		caddy := harness.StartCaddy(t, ops+` {
			handle /matcher {
				session_dashboard /matcher
				`+auth+`
			}
			handle_path /stripped/* {
				session_dashboard
				`+auth+`
			}
			handle /logged-in* {
				session {
					user value {query.user}
				}
				session_dashboard /logged-in
				error 404
			}
			session_dashboard
			handle_errors 404 {
				session_dashboard
			}
			log
		}`)
		base := origin(caddy, ops)
		b := browser.device(t, firefox)
		// An app's user is no operator.
		for _, path := range []string{"/", "/logged-in?user=alice", "/logged-in/error?user=alice"} {
			b.open(base+path).want(http.StatusForbidden, "Not authenticated")
		}
		b.post("/?user=alice", map[string]string{"do": "block"})
		b.want(http.StatusForbidden, "Not authenticated")
		for _, path := range []string{"/matcher", "/stripped/"} {
			b.open(strings.Replace(base, "//", "//"+operator+"@", 1)+path).search("bob", "")
			b.click("button", "Block")
			b.want(http.StatusOK, "Blocked the user")
		}
	})
}

// TestDocumentedAuthentication runs the examples of the pages' manual.
func TestDocumentedAuthentication(t *testing.T) {
	manual, err := os.ReadFile(filepath.Join(harness.Root(), "docs", "pages.md"))
	must(t, err)
	example := func(word string) string {
		return regexp.MustCompile("```caddyfile\n([^`]*" + word + "[^`]*)```").FindStringSubmatch(string(manual))[1]
	}
	gateway := serve(t, func(w http.ResponseWriter, r *http.Request) { w.Header()["Remote-User"] = r.Header["Vouch-For"] })

	caddy := harness.StartCaddy(t, strings.ReplaceAll(example("forward_auth"), "auth:9091", gateway))
	b := caddy.HTTPSBrowser(ops)
	for header, want := range map[string]int{"Vouch-For": http.StatusOK, "Remote-User": http.StatusForbidden} {
		if got := b.Do(harness.Request{URL: "/", Header: http.Header{header: {"bob"}}}).Status; got != want {
			t.Errorf("behind forward_auth, a request with %s gets %d, want %d", header, got, want)
		}
	}

	caddy.Reload(example("basic_auth"))
	for credentials, want := range map[string]int{operator: http.StatusOK, "bob:wrong": http.StatusUnauthorized} {
		header := http.Header{"Authorization": {"Basic " + base64.StdEncoding.EncodeToString([]byte(credentials))}}
		if got := b.Do(harness.Request{URL: "/", Header: header}).Status; got != want {
			t.Errorf("behind basic_auth, %s gets %d, want %d", credentials, got, want)
		}
	}
}
