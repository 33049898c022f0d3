package caddysessions_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"
)

// long is a value that could be a credential.
const long = "0123456789abcdefghij"

// TestKnownFaults has the ways in which session proxies are known to go wrong.
func TestKnownFaults(t *testing.T) {
	play(t,
		scenario{name: "a response in flight does not undo a revocation", run: func(s *site) {
			b := s.loggedIn("alice")
			finish := s.inFlight(1, func(int) *response { return b.get("/?wait=g&login=alice", sets("copy="+long)) })
			s.equal("revoked", s.revoke(""), 1)
			finish()[0].is(http.StatusForbidden).setsNothing()
			b.is("")
			s.lists()
		}}.withOrWithoutSource(),

		scenario{name: "a response in flight does not undo a logout", run: func(s *site) {
			b := s.loggedIn("alice")
			finish := s.inFlight(1, func(int) *response { return b.post("/?wait=g&login=alice", sets("copy="+long)) })
			b.post("/?logout")
			finish()[0].setsNothing()
			b.get("/").carried("")
			s.lists()
		}}.withOrWithoutSource(),

		scenario{name: "twenty requests straddle a login", run: func(s *site) {
			b := s.browser()
			b.get("/", hides("sid=before"))
			old := b.copied()
			finish := s.inFlight(10, func(i int) *response { return b.get("/?wait=g", hides(fmt.Sprint("sid=refreshed", i))) })
			token := b.login("alice").token()
			s.equal("the token changed", token != old.token(), true)
			b.is("alice")
			inParallel(10, func(i int) {
				res := old.copied().get("/", hides(fmt.Sprint("sid=late", i))).is(http.StatusOK)
				s.equal("the old token's user", res.User, "")
				b.keep(res.Cookies()...)
			})
			for _, res := range finish() {
				s.equal("the old token's user", res.is(http.StatusOK).User, "")
			}
			s.equal("the token", b.token(), token)
			b.is("alice")
			old.is("")
			s.lists("alice")
		}}.withOrWithoutSource(),

		scenario{name: "a token from before a login that keeps its cookie", run: func(s *site) {
			b := s.browser()
			b.get("/", hides("sid=same"))
			old := b.copied()
			finish := s.inFlight(1, func(int) *response { return old.post("/?wait=g") })
			b.post("/?adopt=alice")
			finish()[0].setsNothing()
			old.get("/", hides("sid=fresh")).setsNothing().carried("")
			b.is("alice")
			s.lists("alice")
		}}.with("header", "page"),

		scenario{name: "ten parallel GETs lose no cookie", run: tenCookies(http.MethodGet)}.withOrWithoutSource(),
		scenario{name: "ten parallel POSTs lose no cookie", run: tenCookies(http.MethodPost)}.withOrWithoutSource(),

		scenario{name: "no shared cache keeps a response with a cookie", run: func(s *site) {
			b := s.browser()
			for _, c := range []struct{ query, given, want string }{
				{"login=alice", "public, max-age=60, s-maxage=600", "private, max-age=60"},
				{"set=more=1%3BHttpOnly", "PUBLIC", "private"},
				{"set=more=1%3BHttpOnly", `private="Set-Cookie", max-age=60`, "private, max-age=60"},
				{"set=more=2%3BHttpOnly", "", "private"},
				{"set=theme=dark", "public, max-age=60", "public, max-age=60"},
				{"", "public, max-age=60", "public, max-age=60"},
			} {
				res := b.get("/?"+c.query, param("header", "Cache-Control:"+c.given), param("header", "CDN-Cache-Control:max-age=60"))
				s.equal(c.query, res.Header.Get("Cache-Control"), c.want)
				s.equal("a CDN may keep it", res.Header.Get("CDN-Cache-Control") != "", c.given == c.want)
			}
		}}.with("none", "header"),

		scenario{name: "a post from an identity provider gets only its state", run: func(s *site) {
			b := s.browser()
			b.header.Set("X-Forwarded-Proto", "https")
			b.login("alice").get("/", hides("strict=1; SameSite=Strict"), hides("state=1; SameSite=None; Secure"))
			id, token := s.only().ID, b.cookie("__Host-caddy_session")
			b.post("/", crossSite).carried("state=1")
			s.equal("a link from another site", b.get("/", crossSite).pairs(), "state=1")
			s.equal("the site's own request", b.get("/").pairs(), "state=1; strict=1")
			b.is("alice")
			s.equal("the session", s.only().ID, id)
			s.equal("the token", b.cookie("__Host-caddy_session"), token)
		}}.withOrWithoutSource(),

		scenario{name: "a cross-site post that lacks the token does not replace it", run: func(s *site) {
			b := s.loggedIn("alice")
			token := b.token()
			b.post("/", crossSite, hides("notice=1")).carried("")
			s.equal("the token", b.token(), token)
			s.equal("the post's cookie", b.get("/").pairs(), "notice=1")
			b.is("alice")
			s.lists("alice")
		}}.withOrWithoutSource(),

		scenario{name: "a cross-site post that lacks the token can log in", run: func(s *site) {
			b := s.browser()
			b.get("/", hides("cart=1"))
			old := b.copied()
			b.post("/?login=alice&status=303", crossSite)
			s.equal("after the redirect", b.get("/", crossSite).User, "alice")
			s.equal("the earlier cookie", b.get("/").pairs(), "cart=1")
			b.is("alice")
			old.is("")
			s.lists("alice")
		}}.withOrWithoutSource(),

		scenario{name: "polling does not keep a session alive", session: "idle_timeout 2s\npassive /poll", run: func(s *site) {
			b := s.loggedIn("alice")
			start := time.Now()
			s.equal("the first poll", b.get("/poll").User, "alice")
			s.eventually("the session idles out", func() bool { return b.get("/poll").User == "" })
			s.equal("it lasted", time.Since(start) > time.Second, true)
		}}.with("none", "page"),

		scenario{name: "a copied token ends with the logout", run: func(s *site) {
			b := s.loggedIn("alice")
			thief := b.copied()
			thief.is("alice")
			b.post("/?logout&status=303")
			s.equal("the token", b.token(), "")
			thief.is("")
			s.lists()
		}}.withOrWithoutSource(),

		scenario{name: "a client cannot name the user or drop the jar", run: func(s *site) {
			res := s.browser().get("/", hides("sid=1"), sends("X-User", "root"))
			s.equal("the app's X-User", res.Headers.Get("X-User"), "")
			res = s.loggedIn("alice").get("/", sends("Connection", "keep-alive, COOKIE"), sends("Connection", "Cookie"), sends("x-user", "root"))
			s.equal("the user", res.User, "alice")
			s.equal("the app's X-User", res.Headers.Get("X-User"), "")
			s.lists("", "alice")
		}}.with("header"),
	)
}

func tenCookies(method string) func(*site) {
	return func(s *site) {
		b := s.loggedIn("alice")
		id := s.only().ID
		var want []string
		for i := range 10 {
			want = append(want, fmt.Sprintf("c%d=%d", i, i))
		}
		s.inFlight(10, func(i int) *response { return b.send(method, "/?wait=g", hides(want[i])).is(http.StatusOK) })()
		inParallel(3, func(int) { s.equal("the cookies", b.get("/").pairs(), strings.Join(want, "; ")) })
		s.equal("the cookies, later", b.get("/").pairs(), strings.Join(want, "; "))
		s.equal("the browser's cookies are few again", len(b.held()) <= 3, true)
		s.equal("the session", s.only().ID, id)
	}
}
