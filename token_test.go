package caddysessions_test

import (
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"
)

const hostToken = "__Host-caddy_session"

func TestTheTokenCookie(t *testing.T) {
	const plain, secure = "; HttpOnly; SameSite=Lax", "; HttpOnly; Secure; SameSite=Lax"
	const exposed = "http://HOST:EXPOSED"
	token := regexp.MustCompile(`=[0-9A-Za-z]{26,};`)
	var scenarios []scenario
	for _, c := range []struct{ name, address, session, forwarded, want string }{
		{"on HTTP", "", "", "", "caddy_session=T; Path=/" + plain},
		{"on HTTPS", overTLS, "", "", hostToken + "=T; Path=/" + secure},
		{"behind a trusted load balancer", "", "", "https", hostToken + "=T; Path=/" + secure},
		{"behind one that was asked over HTTP", "", "", "http", "caddy_session=T; Path=/" + plain},
		{"behind an untrusted one", exposed, "", "https", "caddy_session=T; Path=/" + plain},
		{"on HTTPS, whatever a client claims", overTLS, "", "http", hostToken + "=T; Path=/" + secure},
		{"cookie_name", "", "cookie_name pass", "", "pass=T; Path=/" + plain},
		{"cookie_name on HTTPS", overTLS, "cookie_name pass", "", "pass=T; Path=/" + secure},
		{"cookie_domain", "", "cookie_domain HOST", "", "caddy_session=T; Path=/; Domain=HOST" + plain},
		{"cookie_domain on HTTPS", overTLS, "cookie_domain HOST", "", "__Secure-caddy_session=T; Path=/; Domain=HOST" + secure},
	} {
		scenarios = append(scenarios, scenario{name: c.name, address: c.address, session: c.session, run: func(s *site) {
			b := map[string]*browser{"": s.browser(), overTLS: s.secureBrowser(2), exposed: s.browserOn("http", s.exposed, 1)}[c.address]
			if c.forwarded != "" {
				b.header.Set("X-Forwarded-Proto", c.forwarded)
			}
			got := strings.Join(b.get("/", hides("a=1")).Header["Set-Cookie"], "\n")
			s.equal("Set-Cookie", token.ReplaceAllString(got, "=T;"), strings.ReplaceAll(c.want, "HOST", s.host))
			b.get("/", hides("a=2"))
			b.get("/").carried("a=2")
		}})
	}
	new(server).play(t, append(scenarios,
		scenario{name: "on HTTPS, one that a subdomain or HTTP could plant is ignored", address: overTLS, run: func(s *site) {
			token := s.secureBrowser(1).login("alice").cookie(hostToken)
			s.secureBrowser(1).get("/", sends("Cookie", "caddy_session="+token+"; __Secure-caddy_session="+token)).carried("")
		}},
		scenario{name: "the public id opens nothing", run: func(s *site) {
			token := s.loggedIn("alice").token()
			for _, guess := range []string{s.only().ID, token[:len(token)-1], strings.Repeat("a", len(token))} {
				s.browser().get("/", sends("Cookie", "caddy_session="+guess)).carried("")
			}
		}},
	)...)
}

func TestTenants(t *testing.T) {
	play(t,
		scenario{name: "are hosts by default", run: func(s *site) {
			b := s.loggedIn("alice")
			s.equal("the host in another spelling", b.get("/", onHost(strings.ToUpper(s.host)+":8080")).User, "alice")
			other := b.copied()
			other.get("/", onHost("other."+s.host)).carried("")
			other.post("/?login=alice", onHost("other."+s.host))
			b.is("alice")
			s.equal("revoked", s.revoke("user=alice"), 1)
			s.equal("her namesake", other.get("/", onHost("other."+s.host)).User, "alice")
		}}.with("header"),

		scenario{name: "can come from a placeholder", session: "tenant {header.Customer}.HOST\nmax_sessions 1", run: func(s *site) {
			browsers := map[string]*browser{"a": s.browser(), "b": s.browser()}
			for customer, b := range browsers {
				b.header.Set("Customer", customer)
				b.login("alice")
			}
			for customer, b := range browsers {
				b.is("alice")
				s.equal("the sessions of "+customer, len(s.sessionsOf(customer+"."+s.host)), 1)
			}
			browsers["a"].header.Set("Customer", "b")
			browsers["a"].is("")
		}}.with("page"),

		scenario{name: "span subdomains with cookie_domain", session: "cookie_domain HOST", run: func(s *site) {
			b, www, api := s.browser(), onHost("www."+s.host), onHost("api."+s.host)
			b.post("/?header=X-User:alice", www, hides("auth=alice.1; Domain="+s.host), hides("own=1"))
			s.lists("alice")
			b.get("/", www).carried("auth=alice.1; own=1")
			b.get("/", api).carried("auth=alice.1")
			s.revoke("")
			b.get("/", api, sends("Cookie", "auth=alice.1")).carried("")
		}}.withOrWithoutSource(),
	)
}

func TestPlaceholdersAndTheAccessLog(t *testing.T) {
	const routes = `log
		SESSION
		request_header Who "{http.session.user} {http.session.id} {http.session.tenant}"
		header >Who {http.session.user}
		reverse_proxy APP`
	new(server).play(t, scenario{name: "name the session", session: sources["page"], routes: routes, run: func(s *site) {
		const user = "{hostport}" // a name is never expanded
		b := s.browser()
		res := b.post("/?login="+user, sends("Who", "root"))
		s.equal("before the login", res.Headers.Get("Who"), s.host)
		s.equal("on its response", res.Header.Get("Who"), user)
		id := s.only().ID
		s.equal("after it", b.get("/after").is(http.StatusOK).Headers.Get("Who"), fmt.Sprint(user, " ", id, " ", s.host))
		b.post("/?logout")
		s.eventually("each request is logged with its session", func() bool {
			return len(logs.with("handled request", `"user_id":"`+user, `"session_user":"`+user, `"session_id":"`+id)) == 3
		})
		s.equal("lines for the user page", len(logs.with(`"uri":"/me"`)), 0)
	}})
}
