package caddysessions_test

import (
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"golang.org/x/net/http/httpguts"
)

// FuzzCookieHeader sends Cookie lines, in which TOKEN stands for a live token,
// and reads what the app gets as several backends would.
func FuzzCookieHeader(f *testing.F) {
	for _, seed := range []string{
		"", ";;=;", "a=1; b=2\nc=3", "caddy_session=TOKEN", "my_key=x; caddy_session=TOKEN; MY.KEY=y",
		"caddy_session=TOKEN; caddy_session.v=zzzzzzzzzzzz; caddy_session.w=1; caddy_session.kAB=TOKEN",
		"caddy_session.x=TOKEN; caddy_session.x.r=1\n__Host-caddy_session =TOKEN",
		`a=1,my_key=x; b="1"learned=x; c=1 PHPSESSID=x`, "my%5Fkey=x; my[key=x; my]key=x; =learned=x; \tlearned\t=x",
		"j={\"k\":\"caf\xe9\"}; bare; \xa0learned=x",
	} {
		f.Add(seed)
	}

	srv := new(server)
	load(f, toJSON(f, srv.prepare(f)+"http://"+portOf(srv.plain)+` {
		session {
			hide my_key
		}
		handle /login {
			header +Set-Cookie "my_key=ours; HttpOnly"
			header +Set-Cookie "learned=ours; HttpOnly"
		}
		respond {header.Cookie}
	}`))
	edge := must(caddy.ActiveContext().App("http")).(*caddyhttp.App).Servers["srv0"]
	get := func(path string, cookies []string) *httptest.ResponseRecorder {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, path, nil)
		r.Header["Cookie"] = cookies
		edge.ServeHTTP(w, r)
		return w
	}
	login := func() string { return named(get("/login", nil).Result().Cookies(), "caddy_session").Value }
	const jar = "my_key=ours; learned=ours"
	token := login()

	ours := regexp.MustCompile(`^(__Host-|__Secure-)?caddy_session(\.|$)`)
	kept := regexp.MustCompile(`(?i)^(my[^\pL0-9\x00]key|learned|PHPSESSID)$`)
	smuggled := regexp.MustCompile(`(?i)[,\s"](my[_.]key|learned|PHPSESSID)\s*=`)
	f.Fuzz(func(t *testing.T, header string) {
		// An input may have ended the session, by showing a second one.
		if session := []string{"caddy_session=" + token}; get("/", session).Body.String() != jar {
			if token = login(); get("/", []string{"caddy_session=" + token}).Body.String() != jar {
				t.Fatal("the session does not work")
			}
		}
		lines := strings.Split(strings.ReplaceAll(header, "TOKEN", token), "\n")
		if !httpguts.ValidHeaderFieldValue(strings.Join(lines, "")) {
			t.Skip("the server refuses it")
		}
		w := get("/", lines)
		if w.Code != http.StatusOK {
			t.Fatalf("status %d", w.Code)
		}
		got := w.Body.String()
		if strings.Contains(header, "TOKEN") {
			got = strings.TrimPrefix(got, jar)
		}
		for pair := range strings.SplitSeq(got, ";") {
			name, _, hasValue := strings.Cut(pair, "=")
			name = strings.Trim(name, " \t")
			decoded, _ := url.QueryUnescape(name)
			if hasValue && (ours.MatchString(name) || kept.MatchString(name) || kept.MatchString(decoded) || smuggled.MatchString(pair)) {
				t.Errorf("the app got %q in %q", pair, w.Body)
			}
		}
	})
}
