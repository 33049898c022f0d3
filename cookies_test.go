package caddysessions_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
)

func TestWhichCookiesAreKept(t *testing.T) {
	const hide, mirror, pass = "hide", "mirror", "pass"
	var scenarios []scenario
	for _, c := range []struct{ name, session, pair, attributes, mode string }{
		{"HttpOnly", "", "a=1", "; HttpOnly", hide},
		{"well known", "", "PHPSESSID=1", "", hide},
		{"short", "", "a=" + long[:15], "", pass},
		{"long", "", "a=" + long[:16], "", mirror},
		{"csrf", "", "csrftoken=" + long, "", pass},
		{"xsrf", "", "XSRF-TOKEN=" + long, "", pass},
		{"HttpOnly csrf", "", "_csrf=" + long, "; HttpOnly", hide},
		{"named by hide", "hide b a*", "abc=1", "", hide},
		{"named by mirror", "mirror a", "a=1", "", mirror},
		{"named by pass", "pass a", "a=" + long, "; HttpOnly", pass},
		{"well known but named", "pass sessionid", "sessionid=" + long, "", pass},
		{"the exact name wins", "hide a*\npass ab", "ab=" + long, "", pass},
		{"named by a preset", "app wordpress", "wp-settings-1=" + long, "", pass},
		{"a line overrides the preset", "app wordpress\nhide wp-settings-*", "wp-settings-1=1", "", hide},
	} {
		scenarios = append(scenarios, scenario{name: c.name, session: c.session, run: func(s *site) {
			b := s.browser()
			name, value, _ := strings.Cut(c.pair, "=")
			res := b.get("/", sets(c.pair+c.attributes))
			s.equal("the browser has it", res.set(name).Raw == c.pair+c.attributes, c.mode != hide)
			s.equal("there is a session", b.token() != "", c.mode != pass)
			b.get("/").carried(c.pair)
			s.equal("a copy works", s.browser().get("/", sends("Cookie", name+"="+value)).Cookie != "", c.mode == pass)
		}})
	}
	new(server).play(t, scenarios...)
}

func TestClientsCopiesAreRemoved(t *testing.T) {
	flood := func(s *site, status string, options ...option) {
		for i := range 10 {
			all := append([]option{param("status", status)}, options...)
			for j := range 60 {
				all = append(all, hides(fmt.Sprintf("once%s_%d_%d=1", status, i, j)))
			}
			s.browser().get("/", all...)
		}
	}
	replay := func(s *site, options ...option) {
		s.Helper()
		s.browser().get("/", append(options, sends("Cookie", "auth=alice."+long))...).carried("")
	}
	play(t,
		scenario{name: "in every spelling", run: func(s *site) {
			b := s.browser()
			b.get("/", hides("my_key=kept"))
			for _, copied := range []string{
				"my_key=x", "MY_KEY=x", "my.key=x", "my key=x", "my[key=x", "my%5Fkey=x", "my%2ekey=x", "my_key =x",
				"a=1,my_key=x", "a=1 my_key=x", `a="1"my_key=x`, "=my_key=x", "my_key=x; my_key=y",
				"PHPSESSID=x", "connect_sid=x", "caddy_session.junk=x", "__Host-caddy_session=x",
			} {
				b.get("/", sends("Cookie", copied), sends("Cookie", "other=1")).carried("my_key=kept; other=1")
				s.browser().get("/", sends("Cookie", copied+"; other=1")).carried("other=1")
			}
		}}.with("none"),

		scenario{name: "but other cookies pass byte for byte", run: func(s *site) {
			const theirs = `j={"k":1,"l":"a b"}; a[b]=café; q="x\054y"; bare; e=`
			s.browser().get("/", sends("Cookie", theirs)).carried(theirs)
		}}.with("none"),

		scenario{name: "from the first request on, if configured", session: "hide a\nmirror b*", run: func(s *site) {
			s.browser().get("/", sends("Cookie", "a=1; bc=2; auth=alice.1; c=3")).carried("c=3")
		}}.with("cookie"),

		scenario{name: "in the path", run: func(s *site) {
			for path, want := range map[string]string{
				"/a;jsessionid=1?q=1":                 "/a?q=1",
				"/a;JSESSIONID=1/b;x=2;jsessionid=3":  "/a/b;x=2",
				"/a%2Fb;jsessionid=1":                 "/a%2Fb",
				"/a%3Bjsessionid=1":                   "/a",
				"/a;x=1?next=/b;jsessionid=untouched": "/a;x=1?next=/b;jsessionid=untouched",
			} {
				s.equal(path, s.browser().get(path).URI, want)
			}
		}}.with("none"),

		scenario{name: "in the path, unless the cookie passes", session: "pass JSESSIONID", run: func(s *site) {
			s.equal("the path", s.browser().get("/a;jsessionid=1").URI, "/a;jsessionid=1")
		}}.with("none"),

		scenario{name: "after a flood of names", run: func(s *site) {
			s.loggedIn("alice")
			flood(s, "200")
			flood(s, "302")
			replay(s)
		}}.with("none", "header"),

		scenario{name: "between floods of names", run: func(s *site) {
			flood(s, "302")
			s.loggedIn("alice")
			s.loggedIn("bob")
			flood(s, "303")
			replay(s)
		}}.with("none", "header"),

		[]scenario{{name: "on every host of a catch-all site", address: "http://:EXPOSED", run: func(s *site) {
			b := s.browserOn("http", s.exposed, 1).login("alice")
			b.get("/", onHost("other.example.com"), sends("Cookie", "auth=alice."+long)).carried("")
		}}},

		scenario{name: "on this site only", run: func(s *site) {
			s.browser().get("/", sends("Cookie", "auth="+long)).carried("auth=" + long)
		}}.with("none"),
	)
}

func TestTheJar(t *testing.T) {
	play(t,
		scenario{name: "keeps bytes, scope and order", run: func(s *site) {
			b := s.browser()
			b.get("/", sets("early=1; Path=/"))
			b.get("/", hides(`j={"k":"café"}`), sets("between=1; Path=/"), hides(`a[b]="x\054y"`),
				sets("deep=1; Path=/a/b; HttpOnly"), sets("elsewhere=1; Domain=example.org; HttpOnly"))
			b.get("/a/page", sets("implied=1; HttpOnly"))
			b.get("/", hides("j=2"))
			const root = `early=1; j=2; between=1; a[b]="x\054y"`
			b.get("/").carried(root)
			b.get("/ab").carried(root)
			b.get("/a/b/c").carried("deep=1; implied=1; " + root)
		}}.with("none"),

		scenario{name: "scopes by the browser's path", routes: "handle_path /app/* {\nSESSION\nreverse_proxy APP\n}", run: func(s *site) {
			b := s.browser()
			b.get("/app/x", sets("a=1; Path=/app; HttpOnly"), sets("b=1; Path=/x; HttpOnly"))
			b.get("/app/x").carried("a=1")
		}}.with("none"),

		scenario{name: "lets a cookie expire", run: func(s *site) {
			b := s.browser()
			b.get("/", hides("a=1"), hides("brief=1; Max-Age=2"))
			b.get("/").carried("a=1; brief=1")
			s.eventually("it expires", func() bool { return b.get("/").Cookie == "a=1" })
		}}.with("none"),

		scenario{name: "keeps a name as it did before", run: func(s *site) {
			s.browser().get("/", hides("a=1"), sets("m="+long))
			b := s.browser()
			b.get("/", sets("a=2"), sets("m=2"))
			s.equal("the hidden one", b.cookie("a"), "")
			b.keep(&http.Cookie{Name: "m", Value: "3"})
			b.get("/").carried("a=2; m=2")
		}}.with("none"),

		scenario{name: "applies a deletion and sends it on", run: func(s *site) {
			b := s.browser()
			b.get("/", hides("a=1"), hides("b=1"), hides("c=1"), sets("m="+long+"; Path=/"))
			for _, line := range []string{"a=; Path=/; Max-Age=0", "b=deleted; Path=/; expires=Thu, 01-Jan-70 00:00:01 GMT", "m=; Path=/; Max-Age=-1"} {
				s.equal("the deletion", b.get("/", sets(line)).set(line[:1]).Raw, line)
			}
			b.get("/", sends("Cookie", "m="+long)).carried("c=1")
		}}.withOrWithoutSource(),

		scenario{name: "lets a script delete a mirrored cookie, but not change it", run: func(s *site) {
			b := s.browser()
			b.get("/", sets("edited="+long))
			b.get("/").carried("edited=" + long)
			s.equal("early advice", len(logs.with("`pass`", `"edited"`)), 0)
			b.keep(&http.Cookie{Name: "edited", Value: "changed"})
			b.get("/").carried("edited=" + long)
			b.get("/").carried("edited=" + long)
			s.equal("advice", len(logs.with("`pass`", `"edited"`)), 1)
			b.keep(&http.Cookie{Name: "edited"})
			b.get("/").carried("")
		}}.with("none"),

		scenario{name: "advises once on a parent domain and on a Secure cookie", run: func(s *site) {
			for range 2 {
				s.browser().get("/", hides("wide=1; Domain=example.com"), hides("unsent=1; Secure"))
			}
			s.equal("on the domain", len(logs.with("`cookie_domain example.com`", `"wide"`)), 1)
			s.equal("on HTTPS", len(logs.with("`trusted_proxies`", `"unsent"`)), 1)
		}}.with("none"),

		scenario{name: "does not let the app set our cookie", run: func(s *site) {
			b := s.loggedIn("alice")
			b.get("/", sets("caddy_session="+s.loggedIn("bob").token()+"; Path=/"))
			b.get("/", sets("caddy_session=; Max-Age=0; Path=/"))
			b.is("alice")
		}}.with("header"),

		scenario{name: "drops clutter rather than the login", run: func(s *site) {
			clutter(s, s.loggedIn("alice"), http.MethodGet).is("alice")
			clutter(s, s.loggedIn("bob"), http.MethodPost).is("bob")
		}}.withOrWithoutSource(),

		scenario{name: "drops clutter rather than a login that kept its cookie", run: func(s *site) {
			b := s.browser()
			b.get("/", hides("sid=1"))
			b.post("/?adopt=alice")
			clutter(s, b, http.MethodGet).is("alice")
		}}.with("none", "header", "page"),

		scenario{name: "ends with the browser if no cookie has an expiry", run: func(s *site) {
			b := s.loggedIn("alice")
			b.restart()
			s.equal("the browser's cookies", len(b.held()), 0)
		}}.with("none", "cookie"),

		scenario{name: "keeps only cookies with an expiry over a restart", run: func(s *site) {
			b := s.browser()
			b.get("/", hides("first=1"))
			b.get("/", hides("lasting=1; Max-Age=3600"))
			b.get("/").carried("first=1; lasting=1")
			for _, pair := range []string{"second=1", "third=1"} {
				b.restart()
				inParallel(3, func(int) { b.get("/").carried("lasting=1") })
				b.get("/", hides(pair))
				b.get("/").carried("lasting=1; " + pair)
			}
		}}.withOrWithoutSource(),

		scenario{name: "ends the session if the login ended with the browser", run: func(s *site) {
			b := s.loggedIn("alice")
			b.get("/", hides("lang=en; Max-Age=3600"))
			b.restart()
			b.is("")
			s.lists()
		}}.withEachSource(),

		scenario{name: "keeps a remembered login over a restart", run: func(s *site) {
			b := s.browser()
			b.post("/?header=X-User:alice", hides("auth=alice.1; Max-Age=3600"), hides("brief=1"))
			id := s.only().ID
			b.restart()
			b.get("/").carried("auth=alice.1")
			s.equal("the session", s.only().ID, id)
		}}.withOrWithoutSource(),

		scenario{name: "ends when the app clears the site's cookies", run: func(s *site) {
			b := s.browser()
			b.header.Set("X-Forwarded-Proto", "https")
			thief := b.login("alice").copied()
			b.get("/", param("header", `Clear-Site-Data:"cache", "cookies"`))
			thief.is("")
		}}.with("none", "cookie"),
	)
}

// clutter overfills the browser's jar, and checks its bound.
func clutter(s *site, b *browser, method string) *browser {
	s.Helper()
	for i := range 8 {
		b.send(method, "/", hides(fmt.Sprintf("clutter%d=%s", i, strings.Repeat("x", 3000))))
	}
	got := b.get("/").Cookie
	s.equal("clutter that fits in 16 KiB", strings.Count(got, "clutter"), 5)
	if method == http.MethodGet {
		s.equal("the newest is kept", strings.Contains(got, "clutter7"), true)
	}
	return b
}
