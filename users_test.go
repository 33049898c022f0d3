package caddysessions_test

import (
	"encoding/base64"
	"net/http"
	"strings"
	"testing"
	"time"

	"golang.org/x/crypto/bcrypt"
)

func TestUserCookie(t *testing.T) {
	jwt := func(claims string) string {
		return "e30." + base64.RawURLEncoding.EncodeToString([]byte(claims)) + ".sig"
	}
	var scenarios []scenario
	for _, c := range []struct{ name, source, line, user string }{
		{"URL-decoded", `id regexp ^(.+)\|`, "id=%C3%A5sa%40example.com%7C1", "åsa@example.com"},
		{"a plus stays", `id regexp ^(.+)\|`, "id=a+b|1", "a+b"},
		{"a wildcard", `in_* regexp (.+)`, "in_42=bob", "bob"},
		{"base64", `id regexp ^([^|]+) base64`, "id=YWxpY2U%3D%7C0", "alice"},
		{"not base64", `id regexp ^([^|]+) base64`, "id=!%7C0", ""},
		{"no match", `id regexp ^u:(.+)`, "id=guest", ""},
		{"jwt", "id jwt sub", "id=" + jwt(`{"sub":"alice"}`), "alice"},
		{"jwt number", "id jwt user.id", "id=" + jwt(`{"user":{"id":12345678901234567890}}`), "12345678901234567890"},
		{"jwt claim with dots", "id jwt https://example.com/name", "id=" + jwt(`{"https://example.com/name":"bob"}`), "bob"},
		{"not a jwt", "id jwt sub", "id=a.b", ""},
	} {
		scenarios = append(scenarios, scenario{name: c.name, session: "user cookie " + c.source, run: func(s *site) {
			s.browser().get("/", sets(c.line))
			s.lists(c.user)
		}})
	}
	new(server).play(t, scenarios...)
}

func TestLoginsAndLogouts(t *testing.T) {
	play(t,
		scenario{name: "a login starts a new session with the old jar", run: func(s *site) {
			b := s.browser()
			b.get("/", hides("cart=1"))
			b.post("/?status=403", hides("tries=1"))
			s.lists("")
			before, old := s.only(), b.copied()
			b.login("alice")
			after := s.only()
			s.equal("the user", after.User, "alice")
			s.equal("a new id", after.ID != before.ID, true)
			s.equal("the names", strings.Join(after.Cookies, " "), "auth cart tries")
			s.equal("the jar", b.get("/").pairs(), "cart=1; tries=1")
			old.get("/").carried("")
		}}.withEachSource(),

		scenario{name: "a revocation ends one user's sessions", run: func(s *site) {
			first, second, bob := s.loggedIn("alice"), s.loggedIn("Alice"), s.loggedIn("bob")
			stolen := first.get("/").Cookie
			s.equal("revoked", s.revoke("user=+ALICE+"), 2)
			first.get("/", sends("Cookie", stolen)).carried("")
			second.is("")
			bob.is("bob")
			first.login("alice").is("alice")
		}}.withEachSource(),

		scenario{name: "another user gets only the new cookies", run: func(s *site) {
			b := s.loggedIn("alice")
			b.get("/", hides("hers=1"))
			old := b.copied()
			b.post("/?login=bob", hides("his=1"))
			s.lists("bob")
			s.equal("the jar", b.get("/").pairs(), "his=1")
			b.is("bob")
			old.get("/").carried("")
		}}.withEachSource(),

		scenario{name: "a logout drops the whole jar", run: func(s *site) {
			b := s.loggedIn("alice")
			b.get("/", hides("remember=1; Max-Age=3600"))
			old := b.copied()
			b.get("/?logout")
			s.equal("the browser's cookies", len(b.held()), 0)
			old.get("/").carried("")
			s.lists()
		}}.withEachSource(),

		scenario{name: "a login sent twice works if the first answer is lost", run: func(s *site) {
			b := s.browser()
			b.get("/", hides("cart=1"))
			b.copied().login("alice")
			b.login("alice").is("alice")
		}}.withOrWithoutSource(),

		scenario{name: "a block refuses the login", run: func(s *site) {
			b := s.loggedIn(s.blockedName())
			s.blockUser(s.blockedName())
			b.is("")
			res := b.post("/?login="+strings.ToUpper(s.blockedName()), sets("copy="+long)).is(http.StatusForbidden).setsNothing()
			s.equal("the app's body", res.body, "")
			s.lists()
		}}.withEachSource(),

		scenario{name: "max_sessions evicts the oldest", session: "max_sessions 2", run: func(s *site) {
			first := s.loggedIn("alice")
			first.is("alice")
			second, third := s.loggedIn("alice"), s.loggedIn("alice")
			s.loggedIn("Alice")
			first.is("")
			second.is("alice")
			third.is("alice")
			inParallel(10, func(int) { s.browser().post("/?login=bob") })
			s.lists("Alice", "alice", "alice", "bob", "bob")
		}}.with("cookie", "page"),

		scenario{name: "max_sessions refuses one more", session: "max_sessions 1 refuse", run: func(s *site) {
			first := s.loggedIn("alice")
			s.browser().post("/?login=alice").is(http.StatusForbidden).setsNothing()
			first.login("alice").post("/?logout")
			s.loggedIn("alice").is("alice")
		}}.with("cookie", "page"),

		scenario{name: "the header is for Caddy alone", run: func(s *site) {
			s.app.HandleFunc("/silent", func(http.ResponseWriter, *http.Request) {})
			b := s.browser()
			s.equal("X-User", b.post("/?login=alice").Header.Get("X-User"), "")
			b.get("/silent")
			s.lists("alice")
			b.get("/?header=X-User:")
			s.lists()
		}}.with("header"),
	)
}

func TestLoggingInAgainChangesTheToken(t *testing.T) {
	// retire has the app forget the browser's cookie, as it does at a change of password.
	retire := func(s *site, b *browser) {
		value := strings.TrimPrefix(b.get("/").Cookie, "auth=")
		s.app.retired.Store(value, true)
	}
	play(t,
		scenario{name: "a stolen token does not follow", run: func(s *site) {
			b := s.loggedIn("alice")
			id, thief := s.only().ID, b.copied()
			retire(s, b)
			b.login("alice")
			s.equal("a new token", b.token() != thief.token(), true)
			thief.get("/?status=302")
			thief.is("")
			b.is("alice")
			thief.get("/?logout&status=302")
			b.is("alice")
			s.equal("the session", s.only().ID, id)
			b.post("/?logout")
			s.lists()
		}}.withEachSource(),

		scenario{name: "other cookies change no token", run: func(s *site) {
			b := s.loggedIn("alice")
			token := b.token()
			b.post("/", hides("flash=1"))
			b.post("/", hides("flash=2"))
			b.get("/?login=alice")
			s.equal("the token", b.token(), token)
		}}.withEachSource(),

		scenario{name: "a thief's new token does not outlive the logout", run: func(s *site) {
			b := s.loggedIn("alice")
			thief := b.copied().login("alice")
			b.post("/?logout")
			thief.is("")
			s.lists()
		}}.withEachSource(),
	)
}

func TestTokensWithNoSource(t *testing.T) {
	if forked(t) {
		return
	}
	new(server).play(t,
		scenario{name: "change with a post or a redirect that changes a cookie", run: func(s *site) {
			b := s.browser()
			b.get("/", hides("a=0"))
			id := s.only().ID
			for _, c := range []struct {
				method, status, pair string
				changes              bool
			}{
				{"GET", "200", "a=1", false},
				{"POST", "200", "a=1", false},
				{"POST", "200", "a=2", true},
				{"GET", "302", "a=3", true},
			} {
				token := b.token()
				b.send(c.method, "/?status="+c.status, hides(c.pair))
				s.equal(c.method+" "+c.pair, b.token() != token, c.changes)
				b.get("/").carried(c.pair)
			}
			s.equal("the session", s.only().ID, id)
		}},
		scenario{name: "the old one opens the old cookies for ten seconds", run: func(s *site) {
			b := s.browser()
			b.get("/", hides("a=old"))
			old := b.copied()
			b.post("/", hides("a=new"))
			start := time.Now()
			b.get("/").carried("a=new")
			old.get("/").carried("a=old")
			s.eventually("the old token ends", func() bool { return old.get("/").Cookie == "" })
			s.equal("it lasted", time.Since(start).Round(time.Second) >= 10*time.Second, true)
			b.get("/").carried("a=new")
		}},
		scenario{name: "lost responses log nobody out", run: func(s *site) {
			b := s.browser()
			b.get("/", hides("a=old"))
			for range 40 {
				b.copied().post("/", hides("a=lost"))
			}
			b.get("/").carried("a=old")
			b.post("/", hides("a=new"))
			b.get("/").carried("a=new")
			b.get("/").carried("a=new")
		}},
		scenario{name: "a slow response on the old one loses nothing", run: func(s *site) {
			b := s.browser()
			b.get("/", hides("a=0"))
			finish := s.inFlight(2, func(i int) *response {
				return b.send([]string{"GET", "POST"}[i], "/?wait=g", hides([]string{"get=1", "post=1"}[i]))
			})
			for _, pair := range []string{"a=1", "a=2", "a=3"} {
				b.post("/", hides(pair))
			}
			finish()
			s.equal("the cookies", b.get("/").pairs(), "a=3; get=1; post=1")
		}},
	)
}

func TestUserValue(t *testing.T) {
	const source = "user value {http.auth.user.id}"
	const basic = "basic_auth /private* {\nalice HASH\nbob HASH\nmallory HASH\n}\nSESSION\nreverse_proxy APP"
	routes := strings.ReplaceAll(basic, "HASH", string(must(bcrypt.GenerateFromPassword([]byte("secret"), bcrypt.MinCost))))
	as := func(user string) option { return func(r *http.Request) { r.SetBasicAuth(user, "secret") } }
	play(t, []scenario{
		{name: "starts a session with no cookie from the app", session: source, routes: routes, run: func(s *site) {
			b := s.browser()
			b.get("/private").is(http.StatusUnauthorized).setsNothing()
			b.get("/private", as("alice"), hides("a=1"))
			id := s.only().ID
			b.get("/private", as("alice")).setsNothing().carried("a=1")
			b.get("/public").carried("a=1")
			s.equal("the session", s.only().ID, id)
			b.get("/private", as("bob")).carried("")
			s.lists("bob")
		}},
		{name: "a revoked user comes back with an empty jar", session: source, routes: routes, run: func(s *site) {
			b := s.browser()
			b.get("/private", as("alice"), hides("a=1"))
			s.equal("revoked", s.revoke("user=alice"), 1)
			b.get("/private", as("alice")).carried("")
			s.lists("alice")
		}},
		{name: "a client with no cookies displaces nobody", session: source + "\nmax_sessions 1", routes: routes, run: func(s *site) {
			b := s.browser()
			b.get("/private", as("alice"), hides("a=1"))
			b.get("/private", as("alice"))
			for range 3 {
				s.browser().get("/private", as("alice")).is(http.StatusOK)
			}
			b.get("/private", as("alice")).carried("a=1")
			s.equal("revoked as anonymous", s.revoke("anonymous=true"), 3)
		}},
		{name: "a block keeps the user out", session: source, routes: routes, run: func(s *site) {
			b := s.browser()
			b.get("/private", as("mallory")).is(http.StatusOK)
			s.blockUser("mallory")
			b.get("/private", as("mallory")).is(http.StatusForbidden)
			s.browser().get("/private", as("mallory")).is(http.StatusForbidden).setsNothing()
		}},
		{name: "the app's own login survives clutter", session: source, routes: routes, run: func(s *site) {
			b := s.browser()
			b.get("/private", as("alice"), hides("a=1"))
			clutter(s, b.login("admin"), http.MethodGet).is("admin")
		}},
		{name: "from forward_auth", session: "user value {header.Remote-User}", routes: forwardAuth("Remote-User"), run: func(s *site) {
			b := s.behindGateway("Remote-User")
			b.get("/", hides("a=1"), sends("Remote-User", "root"))
			s.lists("alice")
			b.get("/").carried("gate=alice; a=1")
			s.browser().get("/").is(http.StatusUnauthorized)
		}},
		{name: "the page is asked behind basic_auth", session: sources["page"], routes: strings.Replace(routes, "/private*", "", 1), run: func(s *site) {
			s.browser().post("/?login=carol", as("alice"))
			s.lists("carol")
		}},
		{name: "forward_auth's header reaches the app", session: sources["header"], routes: forwardAuth("X-User"), run: func(s *site) {
			s.equal("X-User", s.behindGateway("X-User").get("/", sends("X-User", "root")).Headers.Get("X-User"), "alice")
		}},
	})
}

func forwardAuth(header string) string {
	return "forward_auth APP {\nuri /gateway\ncopy_headers " + header + "\n}\nSESSION\nreverse_proxy APP"
}

// behindGateway returns a browser that the gateway knows as alice.
func (s *site) behindGateway(header string) *browser {
	s.app.HandleFunc("/gateway", func(w http.ResponseWriter, r *http.Request) {
		if w.Header().Set(header, cookieOf(r, "gate")); cookieOf(r, "gate") == "" {
			w.WriteHeader(http.StatusUnauthorized)
		}
	})
	b := s.browser()
	b.keep(&http.Cookie{Name: "gate", Value: "alice"})
	return b
}
