package apps_test

import (
	"context"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/caddysessions/caddy-sessions/e2e/apps"
	"github.com/caddysessions/caddy-sessions/e2e/harness"
)

const tokenCookie = "caddy_session"

// echoed is a response header in which a site shows the cookies that its app received.
const echoed = "X-App-Cookies"

// store is where a test's Caddy keeps sessions: in Redis, or if that is nil, in the embedded store.
type store struct{ redis *harness.Redis }

func redisStore(t *testing.T) store {
	return store{harness.StartRedis(t, harness.RedisOptions{Config: "rdbcompression no"})}
}

func (s store) globalOptions() string {
	if s.redis == nil {
		return ""
	}
	return s.redis.GlobalOptions()
}

// onBothStores runs a test on Redis and on the embedded store.
func onBothStores(t *testing.T, test func(*testing.T, store)) {
	t.Run("redis", func(t *testing.T) { test(t, redisStore(t)) })
	t.Run("embedded", func(t *testing.T) { test(t, store{}) })
}

// site is a real app behind the plugin. A second Caddy serves it without the
// plugin, to show what the app does by itself.
type site struct {
	t        *testing.T
	app      *apps.App
	store    store
	caddy    *harness.Caddy
	plain    *harness.Caddy
	browsers []*harness.Browser
}

// newSite serves app with the directive proxy, and its one line in the session block.
func newSite(t *testing.T, app *apps.App, st store, proxy string) *site {
	serve := "handle {\nheader " + echoed + " {header.Cookie}\n" + proxy + "\n}\n"
	return &site{
		t: t, app: app, store: st,
		caddy: harness.StartCaddy(t, st.globalOptions()+"http:// {\n"+sessionBlock(app.Session)+serve+"}"),
		plain: harness.StartCaddy(t, "http:// {\n"+serve+"}"),
	}
}

func sessionBlock(lines ...string) string {
	return "session {\n" + strings.Join(lines, "\n") + "\n}\n"
}

func (s *site) browser() *harness.Browser {
	b := s.caddy.Browser()
	s.browsers = append(s.browsers, b)
	return b
}

// plainBrowser goes around the plugin. It uses the site's URL all the same,
// since some apps derive their cookies' names from it.
func (s *site) plainBrowser() *harness.Browser {
	b := s.caddy.Browser()
	b.Transport.DialContext = func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, harness.Addr(s.plain.Port))
	}
	return b
}

func (s *site) login(b *harness.Browser, user string) *harness.Browser {
	s.t.Helper()
	s.app.Login(s.t, b, user, apps.Password)
	return b
}

// name is a user's login name as the app spells it.
func (s *site) name(user string) string {
	if s.app.Name == "mediawiki" && user != "" {
		return strings.ToUpper(user[:1]) + user[1:]
	}
	return user
}

// wantUser checks whom the app takes a browser for; "" is nobody.
func (s *site) wantUser(what string, b *harness.Browser, user string) {
	s.t.Helper()
	if got := s.app.WhoAmI(s.t, b); got != s.name(user) {
		s.t.Fatalf("%s: the app shows the user %q, want %q", what, got, s.name(user))
	}
}

func (s *site) wantListed(what string, users ...string) {
	s.t.Helper()
	for i, user := range users {
		users[i] = s.name(user)
	}
	wantListed(s.t, s.caddy, what, users...)
}

// wantListed checks the users of all sessions that have one, in alphabetical order.
func wantListed(t *testing.T, caddy *harness.Caddy, what string, want ...string) {
	t.Helper()
	var got []string
	for _, session := range caddy.Admin.List("") {
		if session.User != "" {
			got = append(got, session.User)
		}
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		t.Fatalf("%s: the listed users are %q, want %q", what, got, want)
	}
}

func wantRevoked(t *testing.T, caddy *harness.Caddy, query string, want int) {
	t.Helper()
	if got := caddy.Admin.Revoke(query); got != want {
		t.Fatalf("revoking %s ended %d sessions, want %d", query, got, want)
	}
}

// appCookies returns the cookies that reach the app when b asks who it is.
func (s *site) appCookies(b *harness.Browser) []harness.Cookie {
	s.t.Helper()
	return echoedCookies(b.Get(s.app.Prefix + s.app.Me.Path).Header)
}

func echoedCookies(header http.Header) (cookies []harness.Cookie) {
	for pair := range strings.SplitSeq(header.Get(echoed), "; ") {
		if name, value, ok := strings.Cut(pair, "="); ok {
			cookies = append(cookies, harness.Cookie{Name: name, Value: value})
		}
	}
	return cookies
}

func withCookies(b *harness.Browser, cookies []harness.Cookie) *harness.Browser {
	for _, c := range cookies {
		b.SetCookie(c)
	}
	return b
}

// cookiesSetFor returns every cookie that a response has given to b, deletions aside.
func cookiesSetFor(b *harness.Browser) (cookies []harness.Cookie) {
	for _, resp := range b.History() {
		for _, line := range resp.Header.Values("Set-Cookie") {
			if c := harness.ParseSetCookie(line, resp.URL.Path); !c.Expired() {
				cookies = append(cookies, c)
			}
		}
	}
	return cookies
}
