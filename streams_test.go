package caddysessions_test

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddysessions/caddy-sessions/handlers"
)

// Streams must end within a second. The rest is for a busy machine.
const promptly = time.Second + 4*time.Second

func TestStreamsEndWithTheirSession(t *testing.T) {
	if forked(t) {
		return
	}
	endedBy := func(end func(*site, *browser)) func(*site) {
		return func(s *site) {
			alice := s.secureBrowser(1).login("alice")
			hers, his := alice.everyStream(), s.secureBrowser(1).login("bob").everyStream()
			hers.flow()
			end(s, alice)
			hers.end(promptly)
			his.flow()
		}
	}
	play(t, []scenario{
		{name: "revoked by user", address: overTLS, session: sources["page"], run: endedBy(func(s *site, _ *browser) {
			s.revoke("user=alice")
		})},
		{name: "logged out", address: overTLS, session: sources["cookie"], run: endedBy(func(_ *site, b *browser) {
			b.post("/?logout").is(http.StatusOK)
		})},
		{name: "logged out with no source", address: overTLS, run: endedBy(func(_ *site, b *browser) {
			b.post("/?logout").is(http.StatusOK)
		})},
		{name: "replaced by another user", address: overTLS, session: sources["cookie"], run: endedBy(func(_ *site, b *browser) {
			b.login("carol")
		})},
		{name: "evicted by max_sessions", address: overTLS, session: sources["header"] + "\nmax_sessions 1", run: endedBy(func(s *site, _ *browser) {
			s.secureBrowser(1).login("alice")
		})},
		{name: "idle, since they are passive", address: overTLS, session: "idle_timeout 3s\npassive /passive/*", run: func(s *site) {
			bob := s.secureBrowser(1).login("bob")
			his := bob.stream("/events")
			alice := s.secureBrowser(1).login("alice")
			active := alice.stream("/events")
			hers := alice.everyStreamUnder("/passive")
			_ = active.Close()
			hers.flow()
			hers.end(3*time.Second + promptly)
			// He has sent no request for longer than she.
			streams{his}.flow()
			bob.is("bob")
		}},
		{name: "past the lifetime", address: overTLS, session: "lifetime 5s", run: func(s *site) {
			start := time.Now()
			s.secureBrowser(1).login("alice").everyStream().end(5*time.Second + promptly)
			s.equal("they lasted", time.Since(start).Round(time.Second) >= 5*time.Second, true)
		}},
	})
}

func TestStreamsThatAreHardToEnd(t *testing.T) {
	big := must(os.Create(filepath.Join(t.TempDir(), "big")))
	defer big.Close()
	must(0, big.Truncate(1<<30)) // it takes no space
	files := fmt.Sprintf("SESSION\nhandle /big {\nroot %q\nfile_server\n}\nhandle {\nreverse_proxy APP\n}", filepath.Dir(big.Name()))
	unread := func(s *site, b *browser, versions ...int) {
		b.login("alice")
		var downloads []*response
		for _, version := range versions {
			downloads = append(downloads, b.over(version).open(b.request("GET", "/big")).is(http.StatusOK))
		}
		s.revoke("")
		// The access log has a line once the handler has returned.
		s.eventually("the requests end", func() bool { return len(logs.with(s.host, `"/big"`, "handled request")) == len(versions) })
		for _, res := range downloads {
			_, err := io.Copy(io.Discard, res.Body)
			s.equal(res.Proto+" is cut short", err != nil, true)
		}
	}
	play(t, []scenario{
		{name: "a file that the client does not read", routes: "log\n" + files, run: func(s *site) { unread(s, s.browser(), 1) }},
		{name: "the same over TLS", address: overTLS, routes: "log\n" + files, run: func(s *site) { unread(s, s.secureBrowser(1), 1, 2, 3) }},

		{name: "a file that the client keeps reading", address: overTLS, routes: files, run: func(s *site) {
			b := s.secureBrowser(1).login("alice")
			var ended []chan struct{}
			for _, version := range versions {
				res, done := b.over(version).open(b.request("GET", "/big")).is(http.StatusOK), make(chan struct{})
				ended = append(ended, done)
				go func() {
					defer close(done)
					for err := error(nil); err == nil; time.Sleep(10 * time.Millisecond) {
						_, err = io.CopyN(io.Discard, res.Body, 64<<10)
					}
				}()
			}
			s.revoke("")
			for i, done := range ended {
				s.await(fmt.Sprint("it ends over HTTP/", versions[i]), done, promptly)
			}
		}},

		{name: "one whose response starts the session", address: overTLS, run: func(s *site) {
			var all streams
			for _, version := range versions {
				all = append(all, s.secureBrowser(version).stream("/events", hides("sid=1")))
			}
			all = append(all, s.secureBrowser(1).stream("/socket", hides("sid=1")), s.secureBrowser(3).stream("/socket", hides("sid=1")))
			all.flow()
			s.equal("revoked", s.revoke(""), len(all))
			all.end(promptly)
		}},
		{name: "behind encode", address: overTLS, routes: "encode gzip\nSESSION\nreverse_proxy APP", run: func(s *site) {
			b := s.secureBrowser(1).login("alice")
			b.header.Set("Accept-Encoding", "gzip")
			all := b.everyStream()
			s.revoke("")
			all.end(promptly)
		}},
		{name: "but not the connection that they share", address: overTLS, session: sources["header"], run: func(s *site) {
			for _, version := range []int{2, 3} {
				alice := s.secureBrowser(version)
				bob := alice.copied() // as behind a load balancer
				hers, his := alice.login("alice").stream("/events"), bob.login("bob").stream("/events")
				s.revoke("user=alice")
				streams{hers}.end(promptly)
				streams{his}.flow()
			}
		}},
	})
}

func TestARevokedRequestSparesTheNextOnItsConnection(t *testing.T) {
	unanswered := func(page string) func(*site) {
		return func(s *site) {
			for _, version := range versions {
				b, done := s.secureBrowser(version).login("alice"), make(chan struct{})
				go func() {
					defer close(done)
					s.equal("the page", b.get("/?wait=never").is(http.StatusForbidden).URI, page)
				}()
				s.await("the request reaches the app", s.app.gate("never").arrived, patience)
				s.revoke("")
				s.await("it is answered without the app", done, promptly)
				b.login("bob").is("bob") // clients do not retry a POST
			}
		}
	}
	play(t, []scenario{
		{name: "with no error route", address: overTLS, run: unanswered("")},
		{name: "with one that needs the app", address: overTLS, run: unanswered("/sorry?status=403"),
			routes: "SESSION\nreverse_proxy APP\nhandle_errors {\nrewrite /sorry?status=403\nreverse_proxy APP\n}"},
	})
}

func TestStreamsFollowTokenChanges(t *testing.T) {
	if forked(t) {
		return
	}
	follows := func(before func(*browser)) func(*site) {
		return func(s *site) {
			b := s.secureBrowser(1)
			before(b)
			all, token := b.everyStream(), b.cookie(hostToken)
			b.login("alice").is("alice")
			s.equal("a new token", b.cookie(hostToken) != token, true)
			time.Sleep(time.Second) // in which they would have been ended
			all.flow()
			s.admin("DELETE", "/sessions/"+s.only().ID, new(any))
			all.end(promptly)
		}
	}
	play(t,
		scenario{name: "at the login", address: overTLS, run: follows(func(b *browser) { b.get("/", hides("cart=1")) })}.with("none", "page"),
		scenario{name: "at a second login", address: overTLS, run: follows(func(b *browser) { b.login("alice") })}.with("cookie"),
	)
}

func TestStreamsOutlastAReloadButNotTheirSession(t *testing.T) {
	new(server).play(t, scenario{name: "events", session: sources["header"], run: func(s *site) {
		events := streams{s.loggedIn("alice").stream("/events")}
		must(0, caddy.Load(s.config, true))
		events.flow()
		s.revoke("user=alice")
		events.end(promptly)
	}})
}

func TestWebSocketsOverHTTP2(t *testing.T) {
	// Go serves them only in a process that starts with this setting.
	if forked(t, "GODEBUG=http2xconnect=1") {
		return
	}
	new(server).play(t, scenario{name: "end with their session", address: overTLS, session: sources["page"], run: func(s *site) {
		socket := func(user string) streams {
			b := s.secureBrowser(2).login(user)
			b.transport = extendedConnect{s}
			return streams{b.stream("/socket")}
		}
		hers, his := socket("alice"), socket("bob")
		hers.flow()
		s.revoke("user=alice")
		hers.end(promptly)
		his.flow()

		// If Caddy stops with such a socket open, its proxy writes to it from two goroutines.
		s.revoke("user=bob")
		app := must(caddy.ActiveContext().App(handlers.AppName)).(handlers.App)
		s.eventually("both handlers return", func() bool { return app.Requests().Load() == 0 })
	}})
}
