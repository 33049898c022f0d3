package ops_test

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/caddysessions/caddy-sessions/e2e/harness"
)

// An entry is a line of Caddy's log. The events app logs each event at level DEBUG.
type entry struct {
	Logger, Msg, Name, Origin    string
	Reason, ID, Tenant, User, IP string
	By                           string
	Revoked                      int
	For                          float64
	Data                         struct{ ID, Tenant, User, IP, Reason string }

	SessionID   string `json:"session_id"`
	SessionUser string `json:"session_user"`
	UserID      string `json:"user_id"`
}

func logged(logger string, nodes ...*harness.Caddy) (entries []entry) {
	for _, c := range nodes {
		for line := range strings.Lines(c.Log()) {
			var e entry
			if json.Unmarshal([]byte(line), &e) == nil && e.Logger == logger {
				entries = append(entries, e)
			}
		}
	}
	return entries
}

func TestEventsComeOncePerFleet(t *testing.T) {
	t.Parallel()
	options := strings.Replace(startServer(t).GlobalOptions(), "sessions {", "debug\nsessions {\nmax_anonymous 2", 1)
	config := options + site("max_sessions 1") +
		strings.Replace(site("idle_timeout 1s"), "http://", "http://idle.example.com", 1) +
		strings.Replace(site("lifetime 1s"), "http://", "http://brief.example.com", 1)
	a, b := harness.StartCaddy(t, config), harness.StartCaddy(t, config)

	var want []string
	expect := func(events ...string) {
		t.Helper()
		want = append(want, events...)
		slices.Sort(want)
		eventually(t, func() error {
			var got []string
			for _, e := range logged("events", a, b) {
				if e.Msg == "event" && e.Origin == "sessions" {
					must(t, equal("length of the id", len(e.Data.ID), 40), equal("ip", e.Data.IP, "127.0.0.1"), contains(e.Data.Tenant, ".example.com"))
					got = append(got, strings.TrimSpace(e.Name+" "+e.Data.Reason+" "+e.Data.User))
				}
			}
			slices.Sort(got)
			return equal("events", strings.Join(got, ", "), strings.Join(want, ", "))
		})
	}

	tryLogin(browser(a, "idle.example.com"), "ida")
	tryLogin(browser(a, "brief.example.com"), "lil")
	expect("created login ida", "expired idle_timeout ida", "created login lil", "expired lifetime lil")

	alice := browser(a, wiki)
	alice.Get("/visit")
	tryLogin(alice, "alice")
	alice.Get("/logout")
	expect("created cookie", "ended replaced", "created login alice", "ended logout alice")

	for range 3 {
		browser(a, wiki).Get("/visit")
	}
	b.Admin.Revoke("anonymous=true")
	expect("created cookie", "created cookie", "created cookie", "ended max_anonymous", "revoked anonymous", "revoked anonymous")

	login(t, a, "max").Get("/")
	login(t, b, "max").Get("/")
	b.Admin.RevokeID(b.Admin.List("user=max")[0].ID)
	expect("created login max", "created login max", "revoked max_sessions max", "revoked id max")

	for reason, query := range map[string]string{"user": "user=bob", "tenant": "tenant=" + wiki, "all": "all=true"} {
		login(t, a, "bob")
		b.Admin.Revoke(query)
		expect("created login bob", "revoked "+reason+" bob")
	}
	login(t, a, "eve")
	b.Admin.Block("user=eve")
	expect("created login eve", "revoked block eve")

	// The counters have a series for every reason that there is.
	docs := readFile(t, "docs/monitoring.md")
	for _, m := range regexp.MustCompile(prefix+`(\w+)_total{reason="(\w+)"`).FindAllStringSubmatch(exposition(t, a), -1) {
		if !regexp.MustCompile("\\| `" + m[1] + "` \\|[^|]*`" + m[2] + "`").MatchString(docs) {
			t.Errorf("the docs lack the event %s with the reason %s", m[1], m[2])
		}
	}
}

func TestAuditAndAccessLogs(t *testing.T) {
	t.Parallel()
	c := harness.StartCaddy(t, site())
	alice := login(t, c, "alice")
	alice.Get("/")
	id := c.Admin.List("user=alice")[0].ID
	c.Admin.Revoke("user=alice")
	c.Admin.Block("user=bob&for=1h")
	c.Admin.Unblock("user=bob")

	var got []string
	for _, e := range logged("sessions", c) {
		by, _, _ := strings.Cut(e.By, ":")
		got = append(got, strings.Join(strings.Fields(fmt.Sprintln(e.Msg, e.Reason, e.User, e.ID, e.Tenant, e.IP, e.Revoked, e.For, by)), " "))
	}
	must(t, equal("audit lines", strings.Join(got, "\n"), strings.Join([]string{
		"session created login alice " + id + " " + wiki + " 127.0.0.1 0 0",
		"session revoked user alice " + id + " " + wiki + " 127.0.0.1 0 0",
		"revoke user alice 1 0 admin API, 127.0.0.1",
		"block bob 0 3600 admin API, 127.0.0.1",
		"unblock bob 0 0 admin API, 127.0.0.1",
	}, "\n")))

	eventually(t, func() error { return equal("access log lines", len(logged("http.log.access", c)), 2) })
	for _, e := range logged("http.log.access", c) {
		must(t, equal("access log fields", e.SessionID+" "+e.SessionUser+" "+e.UserID, id+" alice alice"))
	}
	token := alice.Cookie("caddy_session")
	must(t, equal("the log has the token", strings.Contains(c.Log(), token), false))
}
