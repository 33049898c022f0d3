package apps_test

import (
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/caddysessions/caddy-sessions/e2e/apps"
	"github.com/caddysessions/caddy-sessions/e2e/harness"
)

// appCase says what to expect of one app, and which further tests it gets.
type appCase struct {
	name      string
	embedded  bool     // also run on the embedded store
	remembers bool     // a login outlasts the browser
	outlives  bool     // without the plugin, a copy of its cookies works after its logout
	spellings []string // other names that log in as alice
	more      map[string]func(*site)
}

var appCases = []appCase{
	{name: "django", embedded: true, remembers: true, spellings: []string{" alice ", "ａlice"},
		more: map[string]func(*site){"flash message": djangoFlash}},
	{name: "dokuwiki", remembers: true, outlives: true, spellings: []string{"ALICE", "álice"},
		more: map[string]func(*site){"login by GET": dokuwikiLoginByGET}},
	{name: "express"},
	{name: "flask", embedded: true, remembers: true, outlives: true},
	{name: "gitea", remembers: true, spellings: []string{"ALICE", "alice@example.test"},
		more: map[string]func(*site){"second factor": giteaSecondFactor}},
	{name: "jupyterhub", remembers: true, spellings: []string{"ALICE"},
		more: map[string]func(*site){"notebook server": jupyterServer}},
	{name: "mediawiki", remembers: true, spellings: []string{"Alice", "_alice_"}},
	{name: "php", embedded: true},
	{name: "rails", outlives: true},
	{name: "redmine", remembers: true, spellings: []string{"ALICE"}},
	{name: "tomcat", more: map[string]func(*site){"second try": tomcatSecondTry, "id in the path": tomcatPathID}},
	{name: "wordpress", remembers: true, spellings: []string{"ALICE", "alice@example.test", "álice"}},
}

func TestApps(t *testing.T) {
	t.Parallel()
	for _, c := range appCases {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			app := apps.Start(t, c.name)
			onRedis := func(name, proxy string, test func(*site)) {
				t.Run(name, func(t *testing.T) { test(newSite(t, app, redisStore(t), proxy)) })
			}
			onRedis("redis", app.Proxy(), c.logOutEverywhere)
			if c.embedded {
				t.Run("embedded", func(t *testing.T) { c.logOutEverywhere(newSite(t, app, store{}, app.Proxy())) })
			}
			if c.name == "wordpress" {
				fastCGI := "root " + filepath.Join(app.Dir, "www") + "\nphp_fastcgi unix/" + filepath.Join(app.Dir, "fpm.sock")
				onRedis("php_fastcgi", fastCGI, c.logOutEverywhere)
			}
			onRedis("browser restart", app.Proxy(), c.restartBrowser)
			if c.spellings != nil {
				onRedis("spellings", app.Proxy(), c.loginBySpellings)
			}
			for name, test := range c.more {
				onRedis(name, app.Proxy(), test)
			}
		})
	}
}

// logOutEverywhere is the main job, from a first visit to an audit of what was stored.
func (c appCase) logOutEverywhere(s *site) {
	laptop := s.browser()
	s.app.Login(s.t, laptop, "alice", "wrong-password")
	s.wantListed("after a wrong password")
	s.wantUser("after a wrong password", laptop, "")

	fixated := laptop.Clone()
	s.login(laptop, "alice")
	s.wantListed("after the first login", "alice")
	phone, bob := s.login(s.browser(), "alice"), s.login(s.browser(), "bob")
	s.wantListed("after three logins", "alice", "alice", "bob")
	s.wantUser("the laptop", laptop, "alice")
	s.wantUser("the phone", phone, "alice")
	s.wantUser("bob's browser", bob, "bob")
	s.wantUser("a token from before the login", fixated, "")

	stolen, revokedToken := s.appCookies(laptop), laptop.Clone()
	wantLoginCookies(s, stolen)
	wantRevoked(s.t, s.caddy, "user=alice", 2)
	s.wantListed("after revoking alice", "bob")
	s.wantUser("the revoked laptop", laptop, "")
	s.wantUser("the revoked phone", phone, "")
	s.wantUser("bob's browser after revoking alice", bob, "bob")
	replayAppCookies(s, stolen, revokedToken)
	s.wantListed("after replaying alice's cookies", "bob")

	c.logOut(s, bob)
	s.wantUser("a login after the revocation", s.login(laptop, "alice"), "alice")
	s.wantListed("after alice came back", "alice")
	audit(s)
}

// wantLoginCookies checks that the app received all the cookies of a remembered login.
func wantLoginCookies(s *site, cookies []harness.Cookie) {
	s.t.Helper()
	for _, pattern := range s.app.Cookies {
		if !slices.ContainsFunc(cookies, func(c harness.Cookie) bool { return matches(pattern, c.Name) }) {
			s.t.Fatalf("the app received no cookie %s", pattern)
		}
	}
}

func isLoginCookie(app *apps.App, name string) bool {
	return slices.ContainsFunc(app.Cookies, func(pattern string) bool { return matches(pattern, name) })
}

func matches(pattern, name string) bool {
	ok, err := path.Match(pattern, name)
	return ok && err == nil
}

// replayAppCookies sends the app's cookies of a revoked session from the client.
func replayAppCookies(s *site, stolen []harness.Cookie, revokedToken *harness.Browser) {
	s.wantUser("the app's cookies", withCookies(s.caddy.Browser(), stolen), "")
	s.wantUser("the app's cookies with the revoked token", withCookies(revokedToken, stolen), "")
	visitor := s.browser()
	visitor.Get(s.app.Prefix + s.app.LoginForm.Page)
	s.wantUser("the app's cookies with a visitor's token", withCookies(visitor.Clone(), stolen), "")

	var respelled []harness.Cookie
	for _, c := range stolen {
		s.wantUser("the cookie "+c.Name+" alone", withCookies(s.caddy.Browser(), []harness.Cookie{c}), "")
		respelled = append(respelled, harness.Cookie{Name: strings.ReplaceAll(c.Name, "_", "."), Value: c.Value})
	}
	s.wantUser("the app's cookies with . for _", withCookies(s.caddy.Browser(), respelled), "")

	// Last, since an app may replace a cookie that it has seen used.
	s.wantUser("the same cookies without the plugin", withCookies(s.plainBrowser(), stolen), "alice")
}

// logOut uses the app's own logout, and replays a copy of the token.
func (c appCase) logOut(s *site, bob *harness.Browser) {
	cookies, token := s.appCookies(bob), bob.Clone()
	s.wantUser("a copied token before the logout", token.Clone(), "bob")
	s.app.Logout(s.t, bob)
	s.wantListed("after bob's logout")
	s.wantUser("bob's browser after his logout", bob, "")
	s.wantUser("a copied token after the logout", token, "")
	s.wantUser("copied app cookies after the logout", withCookies(s.caddy.Browser(), cookies), "")
	if c.outlives {
		s.wantUser("the same cookies without the plugin", withCookies(s.plainBrowser(), cookies), "bob")
	}
}

// restartBrowser checks that remember-me does as it would without the plugin, and can be revoked.
func (c appCase) restartBrowser(s *site) {
	want := ""
	if c.remembers {
		want = "alice"
	}
	plain, b := s.login(s.plainBrowser(), "alice"), s.login(s.browser(), "alice")
	for range 2 {
		plain.Reopen()
		s.wantUser("a reopened browser without the plugin", plain, want)
		b.Reopen()
		s.wantUser("a reopened browser", b, want)
	}
	if c.remembers {
		s.wantListed("after reopening the browser", "alice")
		b.Reopen()
		wantRevoked(s.t, s.caddy, "user=alice", 1)
		s.wantUser("a browser that was closed during the revocation", b, "")
	}
}

func (c appCase) loginBySpellings(s *site) {
	var want []string
	for _, spelling := range c.spellings {
		s.login(s.browser(), spelling)
		want = append(want, "alice")
		s.wantListed("after a login as "+spelling, slices.Clone(want)...)
	}
}
