package caddysessions_test

import (
	"compress/gzip"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/fcgi"
	"net/http/httptrace"
	"net/textproto"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

// overEachProtocol repeats a scenario for each HTTP version, with a new browser.
func overEachProtocol(name string, run func(*site, *browser), sources ...string) (all []scenario) {
	for _, version := range versions {
		all = append(all, scenario{name: fmt.Sprintf("%s/HTTP%d", name, version), address: overTLS, run: func(s *site) {
			run(s, s.secureBrowser(version))
		}}.with(sources...)...)
	}
	return all
}

func TestProtocols(t *testing.T) {
	play(t,
		overEachProtocol("a login and its revocation", func(s *site, b *browser) {
			res := b.login("alice").get("/", sends("Cookie", "a=1"), sends("Cookie", "auth=bob.1; b=2"))
			s.equal("the protocol", res.ProtoMajor, b.version)
			s.equal("the user", res.User, "alice")
			s.equal("the other cookies, on one line", res.pairs(), "a=1; b=2")
			s.revoke("user=alice")
			b.is("")
		}, "page"),

		overEachProtocol("early hints carry no cookie and no name", func(s *site, b *browser) {
			s.app.HandleFunc("/hinted", func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("Link", "</a.css>; rel=preload")
				w.Header().Set("Set-Cookie", "early="+long+"; HttpOnly")
				w.Header().Set("X-User", "root")
				w.WriteHeader(http.StatusEarlyHints)
				s.app.obey(w, r)
			})
			var hints http.Header
			b.post("/hinted?login=alice", func(r *http.Request) {
				*r = *r.WithContext(httptrace.WithClientTrace(r.Context(), &httptrace.ClientTrace{
					Got1xxResponse: func(_ int, h textproto.MIMEHeader) error { hints = http.Header(h).Clone(); return nil },
				}))
			}).is(http.StatusOK)
			s.equal("the hint", hints.Get("Link"), "</a.css>; rel=preload")
			s.equal("what else it had", hints.Get("Set-Cookie")+hints.Get("X-User"), "")
			s.lists("alice")
			b.is("alice")
		}, "header"),

		overEachProtocol("trailers pass, less cookies and the name", func(s *site, b *browser) {
			s.app.HandleFunc("/trailed", func(w http.ResponseWriter, r *http.Request) {
				prefix := http.TrailerPrefix
				if r.URL.Query().Has("declared") {
					prefix = ""
					w.Header().Set("Trailer", "Checksum, Set-Cookie")
				}
				s.app.obey(w, r)
				w.(http.Flusher).Flush()
				w.Header().Set(prefix+"Checksum", "42")
				w.Header().Set(prefix+"Set-Cookie", "late="+long+"; HttpOnly")
				if r.URL.Query().Has("named") {
					w.Header().Set(http.TrailerPrefix+"X-User", "root")
				}
			})
			// With `user page`, the logins are held and the others are not.
			for _, query := range []string{"login=alice", "", "declared&login=bob", "declared", "named"} {
				res := b.post("/trailed?" + query).is(http.StatusOK)
				s.equal(query+": the checksum", res.Trailer.Get("Checksum"), "42")
				s.equal(query+": a cookie", res.Trailer.Get("Set-Cookie")+res.set("late").Value+res.set("auth").Value, "")
				if res.Header.Get("X-User") == "" { // it is the source
					s.equal(query+": the name", res.Trailer.Get("X-User"), "")
				}
			}
			b.is("bob")
		}, "header", "page"),

		overEachProtocol("an upload is not buffered", func(s *site, b *browser) {
			begun := make(chan struct{})
			s.app.HandleFunc("/upload", func(w http.ResponseWriter, r *http.Request) {
				_, _ = io.ReadFull(r.Body, make([]byte, 1))
				close(begun)
				rest, _ := io.Copy(io.Discard, r.Body)
				_, _ = fmt.Fprint(w, rest+1)
			})
			body, w := io.Pipe()
			go func() {
				_, _ = w.Write(chunk)
				select {
				case <-begun:
					_, _ = w.Write(chunk)
					_ = w.Close()
				case <-s.Context().Done():
				}
			}()
			res := b.login("alice").post("/upload", func(r *http.Request) { r.Body = body })
			s.equal("the size", res.body, fmt.Sprint(2*len(chunk)))
		}, "page"),

		overEachProtocol("a download is not buffered", func(s *site, b *browser) {
			res := b.login("alice").open(b.request("GET", "/?stall=g", hides("refreshed=1")))
			_, err := io.ReadFull(res.Body, make([]byte, 1))
			s.equal("reading while the app still waits", err, nil)
			close(s.app.gate("g").opened)
			res.read()
		}, "page"),
	)
}

func TestWithOtherDirectives(t *testing.T) {
	php := must(net.Listen("tcp", "127.0.0.1:0"))
	defer php.Close()
	var script atomic.Pointer[app]
	go fcgi.Serve(php, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { script.Load().ServeHTTP(w, r) })) //nolint:errcheck // it ends with the listener

	const broken = "SESSION\nerror /broken 502\nreverse_proxy APP\n"
	play(t,
		scenario{name: "encode", routes: "SESSION\nencode gzip\nreverse_proxy APP", run: encoded}.with("header", "page"),
		scenario{name: "encode, first", routes: "route {\nencode gzip\nSESSION\nreverse_proxy APP\n}", run: encoded}.with("header", "page"),

		scenario{name: "inside handle_path", routes: "handle_path /app/* {\nSESSION\nreverse_proxy APP\n}", run: func(s *site) {
			b := s.browser()
			b.post("/app/deep/login?login=alice")
			s.lists("alice")
			s.equal("the user", b.get("/app/").User, "alice")
		}}.with("page"),

		[]scenario{{name: "around handle_path", session: "user page /app/me json user.name", routes: "SESSION\nhandle_path /app/* {\nreverse_proxy APP\n}", run: func(s *site) {
			s.browser().post("/app/login?login=alice")
			s.lists("alice")
		}}},

		scenario{name: "handle_errors answers a refusal", routes: broken + "handle_errors {\nrespond \"sorry {err.status_code}\"\n}", run: func(s *site) {
			s.blockUser(s.blockedName())
			res := s.browser().post("/?login="+s.blockedName(), sets("copy="+long), param("header", "Location:/home"))
			s.equal("the page", res.is(http.StatusForbidden).setsNothing().body, "sorry 403")
			s.equal("the app's header", res.Header.Get("Location"), "")
		}}.withEachSource(),

		scenario{name: "handle_errors gets no kept cookie", routes: broken + "handle_errors {\nreverse_proxy APP\n}", run: func(s *site) {
			b := s.loggedIn("alice")
			b.get("/broken", sends("Cookie", "theme=dark; auth=bob.1")).carried("theme=dark")
			b.is("alice")
		}}.with("page"),

		scenario{name: "unless it has a session line of its own", routes: broken + "handle_errors {\nSESSION\nreverse_proxy APP\n}", run: func(s *site) {
			b := s.loggedIn("alice")
			res := b.get("/broken", hides("seen=1"))
			s.equal("the user", res.User, "alice")
			s.equal("the browser's copy", res.set("seen").Value, "")
			s.equal("the jar", b.get("/").pairs(), "seen=1")
			s.revoke("user=alice")
			b.get("/broken", sends("Cookie", "auth=alice.1")).carried("")
		}}.with("header"),

		scenario{name: "in a named route", routes: "handle_path /app/* {\ninvoke guarded\n}\nhandle {\nSESSION\nreverse_proxy APP\n}",
			outside: "&(guarded) {\nSESSION\ninvoke /never guarded\nreverse_proxy APP\n}", run: func(s *site) {
				s.browser().get("/", hides("sid=1"))
				s.browser().get("/app/", sends("Cookie", "sid=1")).carried("")
			}}.with("none"),

		scenario{name: "two session lines", routes: "SESSION\nhandle {\nSESSION\nreverse_proxy APP\n}", run: func(s *site) {
			s.loggedIn("alice").is("alice")
			s.lists("alice")
		}}.with("page"),

		scenario{name: "cookies that Caddy sets pass", routes: "header +Set-Cookie \"edge=" + long + "; HttpOnly\"\nSESSION\nreverse_proxy APP", run: func(s *site) {
			b := s.loggedIn("alice")
			s.equal("the browser's copy", b.cookie("edge"), long)
			s.equal("the jar", strings.Join(s.only().Cookies, " "), "auth")
		}}.with("header"),

		scenario{name: "FastCGI", routes: "SESSION\nreverse_proxy " + php.Addr().String() + " {\ntransport fastcgi\n}", run: func(s *site) {
			script.Store(s.app)
			b := s.loggedIn("alice")
			s.lists("alice")
			s.equal("the cookies, on one line", b.get("/", sends("Cookie", "a=1"), sends("Cookie", "b=2")).pairs(), "a=1; b=2")
			// net/http panics at this status, and a held response is sent from a timer.
			s.app.HandleFunc("/odd", func(w http.ResponseWriter, r *http.Request) {
				s.app.obey(w, r)
				w.(http.Flusher).Flush()
				time.Sleep(1500 * time.Millisecond)
			})
			s.browser().post("/odd?status=1000", hides("sid=1")).is(http.StatusServiceUnavailable)
			// FastCGI ignores cancellation, so only the browser's side ends at once.
			events := b.stream("/events")
			s.revoke("user=alice")
			s.await("the stream ends", events.closed, promptly)
		}}.with("page"),

		[]scenario{{name: "a block stops a user whom forward_auth lets in", session: "user value {header.Remote-User}", routes: forwardAuth("Remote-User"), run: func(s *site) {
			alice := s.behindGateway("Remote-User")
			b := alice.copied()
			b.keep(&http.Cookie{Name: "gate", Value: s.blockedName()})
			fresh := b.copied()
			b.is("")
			open := streams{b.stream("/events"), fresh.copied().stream("/socket")}
			s.blockUser(s.blockedName())
			open.end(promptly)
			b.get("/").is(http.StatusForbidden)
			fresh.get("/").is(http.StatusForbidden).setsNothing()
			alice.get("/").is(http.StatusOK)
			s.admin("DELETE", "/sessions/blocks?user="+s.blockedName(), new(any))
			b.get("/").is(http.StatusOK)
		}}},
	)
}

func encoded(s *site) {
	b := s.browser()
	res := b.post("/?login=alice&pad=5000", sends("Accept-Encoding", "gzip"))
	s.equal("the encoding", res.Header.Get("Content-Encoding"), "gzip")
	body := must(io.ReadAll(must(gzip.NewReader(strings.NewReader(res.body)))))
	s.equal("the body is whole", strings.HasSuffix(string(body), "\n"+strings.Repeat(" ", 5000)), true)
	s.lists("alice")
	b.is("alice")

	s.blockUser(s.blockedName())
	res = s.browser().post("/?pad=5000&login="+s.blockedName(), sends("Accept-Encoding", "gzip")).is(http.StatusForbidden)
	s.equal("what is left of a refused response", res.Header.Get("Content-Encoding")+res.body, "")
}
